"""One target among several parameters: the integral curve of v with the largest bound.

A curve is named by a seed, the point at which s = 0. `hardest` is the entry, and
`search` chooses the curve from these parts:

- `seeds` spreads seeds over Θ.
- `trace` integrates dθ/ds = v from them; `flow` evaluates v and the model.
- `states` solves the one-dimensional problem on each curve, which gives its bound.
- `ranking` refines those problems until it can tell which curves are best.
- `neighbours` finds the best of the curves near a given one.

Several targets among too many parameters for a mesh are reduced to one `combination`.

All of this only finds a curve. Its bound is then solved for and certified afresh.
"""
