"""All that must be trusted: from a problem and a proof to the bound that it proves.

Read `gill_levit.py` first, then `proof.py` and `integrands.py` for what is integrated,
and `quadrature.py` and `rules.py` for how. `poles.py` deals with an infinite F, and
`curves.py` turns a curve into a problem with one parameter.

A proof of unknown origin also passes the checks of `recheck.py`, which are in
`support.py`, `fluxes.py` and `seams.py`.

`overlap.py` stands by itself: it is the bound for a prior of point masses.
"""
