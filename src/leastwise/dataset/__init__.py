"""An estimator's arguments in; encoded blocks of rows and their scatters out."""
