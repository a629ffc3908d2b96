"""`risk`: the error of an actual estimator, summed or simulated, at its worst.

Start at `risk.py`. It tries `summed.py`, which lists all likely counts, and otherwise
takes `simulated.py`. Each has a `worst_place`, and gives the risk at any points.
Both call the estimator through `estimates.py`.
"""
