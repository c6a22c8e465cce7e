"""Noise cancelling without tuning: align the sensors, then fit a filter by weighted least squares.

Read from the top. A module imports only from those after it.

    files, jobs                 choose and check the signals
    result, plot, overview      say what was removed
    stretches                   walk through the recording
    paths, lines                fit one stretch: the references' filters, and hum
    leakage, residue, alignment, artefacts, changes, tones
                                the steps of `paths.find_paths`
    length, weighted, frames    the regression that all the steps use
"""
