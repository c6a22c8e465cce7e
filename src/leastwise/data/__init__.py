"""Sources, formulas, design blocks, the reduction over them, and moments."""
