"""Estimates of E[y | x] that assume no shape: cell means, neighbours, kernels and a small network."""
