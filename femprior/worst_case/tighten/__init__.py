"""The best prior and field of the Gill-Levit family, and a ceiling on all of them.

`method` is the entry. On a mesh, `primal` finds a prior and fluxes, which give a bound,
and `dual` finds the means of an estimator, which give a ceiling; `regularisation`
serves it where F is singular. `bracket` refines a `discretisation` until the two meet.
`shrinkage` has simpler ceilings.

For one target the best prior lies on a curve. `polyline` improves one: it moves its
nodes with `reshape`, and keeps it in Θ with `detour`. `start` has the first meshes and
the first curves.
"""
