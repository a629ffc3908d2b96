"""All that must be trusted: from a problem and a proof to the bound that it proves.

Read `gill_levit.py` first, then `proof.py` and `integrands.py` for what is integrated,
and `quadrature.py` and `rules.py` for how. `overlap.py` stands by itself. A proof of
unknown origin also passes the checks of `recheck.py`.
"""
