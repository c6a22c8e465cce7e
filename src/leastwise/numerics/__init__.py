"""Work on arrays alone: kernels, extended precision and the factorisation."""
