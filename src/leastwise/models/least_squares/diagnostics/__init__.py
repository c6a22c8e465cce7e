"""What a fit's own rows say about it: residuals, and the rows that it rests on. `fit.plot` and the audit use these."""
