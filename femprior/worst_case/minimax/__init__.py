"""`minimax`: bounds on the minimax risk from priors of point masses.

`method` takes the best of three arguments. `search` maximises the overlap bound, which
`objective` evaluates. `bracket` encloses the risk where the data can be summed, with
`games`, `grid`, `interior_point` and `supremum`. The third is a Fisher bound.
`confusion` is a short search, for the other methods' hints.
"""
