"""Experiments, from which femprior derives the Fisher information and likelihood.

catalogue      The constructors that users call. A `Model` knows no domain yet.
base           `StatisticalModel`: a model tied to a domain, as the bounds use it.
regularity     Its checks: validity, jumps and rounding. `staircase` finds hidden steps.
explicit       Models whose F is a formula in some values and their slopes.
fits           Least-squares fits, for slopes through noise and for a costly F.
quotients      An F of the form Σ a aᴴ/w, and its limit where a weight w is zero.

The families:
gaussian       Normal noise. `varying_noise` is that whose covariance depends on θ.
counts         Poisson, Bernoulli and categorical, with `count_sums` and `count_draws`.
states         Quantum states.
densities      Any density of one number. `mass` finds it on the `data_axis`, `panels`
               integrates it, and `ripples` looks for what those integrals miss.
               It builds on `density_overlaps` and `density_information`.
sums           Independent experiments, observed together.

What they share:
outcomes       Finite sets of outcomes that stand for the sum over the data.
families       Log-likelihoods of exponential families.
gram           The overlaps of many points, as a Gram matrix.
digits         The limit that rounding sets on n.
user_data      The checks on the data that a user gives.
"""

from femprior.models.base import StatisticalModel
from femprior.models.catalogue import (
    Model,
    bernoulli,
    categorical,
    density,
    normal,
    poisson,
    quantum,
)

__all__ = [
    "Model",
    "StatisticalModel",
    "bernoulli",
    "categorical",
    "density",
    "normal",
    "poisson",
    "quantum",
]
