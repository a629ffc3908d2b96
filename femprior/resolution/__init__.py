"""Whether a function of θ is resolved, and where it is not.

Every method asks this package, and none searches for jumps, spikes or poles by itself.
Start at `partition.py`, which decides; `survey.py` applies it to all of Θ.
"""
