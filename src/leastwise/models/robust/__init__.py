"""Fits that resist outliers in the target: quantile regression, and Huber's M-estimate."""
