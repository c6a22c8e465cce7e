"""Least squares with fixed effects or instruments: what `lw.fit` does with a formula that has a `|`."""
