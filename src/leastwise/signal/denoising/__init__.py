"""Noise cancelling without tuning: align the sensors, then fit a filter by weighted least squares."""
