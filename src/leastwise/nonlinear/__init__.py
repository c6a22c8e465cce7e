"""Beyond the line: curves of any form, and estimates of E[y | x]."""
