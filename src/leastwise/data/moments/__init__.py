"""Moments as a thing that users keep, merge and fit sub-models from."""
