"""Classifiers, and how to judge them."""
