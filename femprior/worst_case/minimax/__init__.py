"""`minimax`: bounds on the minimax risk from priors of point masses.

`method` is the entry. It takes the best of three bounds:

- The overlap bound, which `objective` evaluates and `search` maximises.
- The exact Bayes risk, where the data can be summed. `bracket` chooses the points, from
  a first `grid`, and `interior_point` their weights. `games` has their Bayes estimator,
  and the `supremum` of its risk is an upper bound.
- A Fisher bound, from `solve` or `tighten`.

`ambiguity` is a short search, for the other methods' hints.
"""
