"""How little it takes to change what a fit says."""
