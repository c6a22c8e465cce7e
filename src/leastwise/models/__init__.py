"""One module or folder for each estimator that users name."""
