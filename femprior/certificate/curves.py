"""A curve in Θ is a model with one parameter, and its bounds are bounds for the whole
problem.
"""

import numpy as np

from femprior.domains.paths import Paths, displacement
from femprior.domains.region import Region
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.problem.submodel import Submodel

# Of a piece, to which its exit from Θ is placed; and of Θ's width, to which pieces must
# join.
PRECISION = 1e-9


def submodel(problem: Problem, path: Paths, direction: float | None = None) -> Submodel:
    """The problem on as much of a curve as is reached from s = 0 without a gap, and
    without leaving Θ.
    """
    region = Region(problem.domain)
    shares = region.shares(path, PRECISION)
    shares[shares > 1 - 10 * PRECISION] = 1
    path = path.shortened(shares * region.contains(region.clipped(path.first)))
    last = path.first + path.step * displacement(path.tangent, np.ones(len(path.step)))
    low, high = np.where(path.step > 0, [path.first, last], [last, path.first])
    gaps = np.abs(
        low[:, 1:] - high[:, :-1]
    ) > PRECISION * region.width + 16 * np.spacing(np.abs(low[:, 1:]))
    if gaps.any() or not len(path.step):
        raise InputError(
            "The prior's curve does not run through the parameter space in one piece."
        )
    return Submodel(problem, path, direction)
