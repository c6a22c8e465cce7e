"""How rows become numbers: formulas, levels, blocks and folds."""
