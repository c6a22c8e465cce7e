"""Kinds of standard error, estimates, and tests of hypotheses."""
