"""Sums of products of the design's columns: the scatter, and the `Moments` that users keep."""
