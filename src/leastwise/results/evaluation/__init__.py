"""How well a classifier does on some rows."""
