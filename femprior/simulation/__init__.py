"""`risk`: the error of an actual estimator, summed or simulated, at its worst."""
