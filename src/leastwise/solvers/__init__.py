"""Least squares, Newton's method, penalties and cross-validation."""
