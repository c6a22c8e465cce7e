"""What a model says of the original columns: average slopes, contrasts and predictions."""
