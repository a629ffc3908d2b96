"""What the bounds from the likelihood, and the Bayes risk itself, share.

Start at `case.py`. There are two ways to integrate over the data:

- `overlap_integrals.py` takes the model's overlaps ∫ pˢ q¹⁻ˢ dy to the power n. It
  serves Weiss-Weinstein, as `error_probability.py` serves Ziv-Zakai.
- `joint.py` sums over outcomes, at the points θ of `nodes.py`. It serves the Bayes risk
  and Weinstein's `inequalities.py`.

Both get their shifts h from `starts.py` and `search.py`.
"""
