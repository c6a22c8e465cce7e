"""Monte Carlo and bootstrap replicates of a fit."""
