"""Filters that learn as the samples arrive."""
