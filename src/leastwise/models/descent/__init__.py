"""Least squares by gradient descent, from one row at a time (LMS) to all rows at once."""
