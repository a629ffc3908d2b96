"""Lower bounds on the worst-case risk over Θ."""
