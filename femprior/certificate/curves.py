"""A curve in Θ is a model of one parameter, whose bounds hold for the whole problem."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.paths import Paths, displacement
from femprior.domains.region import Region
from femprior.errors import InputError
from femprior.problem import Problem
from femprior.problem.submodel import Submodel

# A curve's exit from Θ is placed to this share of a piece, and its pieces must join to
# this share of Θ's width.
PRECISION = 1e-9


def submodel(
    problem: Problem, path: Paths, direction: Array | float | None = None
) -> Submodel:
    """The problem on as much of a curve as runs from s = 0 without leaving Θ."""
    region = Region(problem.domain)
    shares = region.shares(path, PRECISION)
    shares[shares > 1 - 10 * PRECISION] = 1
    path = path.shortened(shares * region.contains(region.clipped(path.first)))

    last = path.first + path.step * displacement(path.tangent, np.ones(len(path.step)))
    low, high = np.where(path.step > 0, [path.first, last], [last, path.first])
    gaps = np.abs(low[:, 1:] - high[:, :-1])
    rounding = 16 * np.spacing(np.abs(low[:, 1:]))
    if not len(path.step) or (gaps > PRECISION * region.width + rounding).any():
        raise InputError(
            "The prior's curve does not run through the parameter space in one piece."
        )
    return Submodel(problem, path, direction)
