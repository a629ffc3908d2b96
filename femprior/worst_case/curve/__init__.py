"""One target among several parameters: the integral curve of v with the largest bound.

A curve is named by a seed, the point at which s = 0. `hardest` is the entry, and
`search` chooses the curve from these parts:

- `seeds` spreads seeds over Θ.
- `trace` integrates dθ/ds = v from them; `flow` evaluates v and the model.
- `rank` gives each curve its bound, from the one-dimensional problems of `states`.
- `cross_entropy` and `sqp` improve a seed; the latter uses `sensitivity` and
  `boundary`.

All of this only finds a curve. Its bound is then solved for and certified afresh.
"""
