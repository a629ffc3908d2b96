"""Pairs of quadrature rules that estimate their own error.

A cell is sampled by two rules with positive weights, by probes just inside its vertices
and edges, where no rule has points, and on a lattice if it is large. The error is taken
from the rules' disagreement and from how badly a polynomial fits the coefficient, since
two rules can agree at a jump by chance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import simplex_points
from femprior.domains.mesh import inset
from femprior.domains.refine import local_edges
from femprior.fem.element import Rule, lattice, orthonormal, quadrature
from femprior.fem.samples import NUDGE, Samples

# A smooth coefficient leaves a misfit even where the rules are exact. So a misfit below
# this share of its variation counts less, in proportion, ...
SMOOTH_MISFIT = 1e-3
OUTLIER = 50  # ... unless it stands out at a probe by this factor
# Of the probes near a piece's edges, where slivers lie.
DEPTHS = 0.25 ** np.arange(2, 16)
# Of its mean: what a density counts as at a probe where it vanishes.
BOUNDARY_DENSITY = 0.1
# The relative error of a coefficient that may come from numerical derivatives.
DERIVED = 1e-7
# Lattice steps per flat unit, which is about half of Θ's width. Intervals are resolved
# beforehand.
LATTICE = {1: 1, 2: 64, 3: 16}


class Term(NamedTuple):
    """An integrand: a smooth density (q, c) times a coefficient that may be rough.

    Both may have a first axis more, over which their product is summed. A density of
    one row is constant on each cell.
    """

    density: Array
    coefficient: Array | None = None


Integrand = Callable[[Samples], Sequence[Term]]


@dataclass(frozen=True, eq=False, kw_only=True)
class RulePair(Rule):
    """All the points, with weights that spread a misfit over the cell."""

    # (2, q): the weights of the finer rule, and their difference from the plain rule's.
    sums: Array
    fit: Array  # (modes, q − probes): least squares on the rules' points
    polynomials: Array  # (q, modes)


def lattice_steps(dimension: int, widths: Array, degree: int) -> Array:
    """For cells of these flat widths: a power of two, so that halves see what the whole
    saw; 0 for none.
    """
    wanted = (widths * LATTICE[dimension]).clip(1, 2 * LATTICE[dimension])
    steps = 2 ** np.ceil(np.log2(wanted) - 0.1).astype(int)
    return np.where(steps > degree // 2 + 2, steps, 0)


@cache
def rule_pair(
    dimension: int, degree: int, steps: int, slivers: bool, along: int
) -> RulePair:
    """The rules of this degree and the next, with a lattice of `steps` and probes
    `along` each edge.
    """
    plain, fine = quadrature(dimension, degree), quadrature(dimension, degree + 1)
    if len(fine.weights) == len(plain.weights):
        fine = quadrature(dimension, degree + 2)
    inner = np.concatenate([plain.weights, fine.weights]) / 2
    probes, shares = _probes(dimension, steps, slivers, 1 / len(inner))
    if along:
        start, stop = np.eye(dimension, dimension + 1, 1)[
            :, local_edges(dimension).T, None
        ].swapaxes(0, 1)
        beside = inset(
            start + (stop - start) * (np.arange(along) + 0.5) / along, DEPTHS[0]
        ).reshape(dimension, -1)
        probes = np.hstack([probes, beside])
        shares = np.append(shares, np.full(beside.shape[1], 1 / beside.shape[1]))
    points = np.hstack([plain.points, fine.points, probes])
    sums = np.zeros((2, points.shape[1]))
    sums[:, len(plain.weights) : len(inner)] = fine.weights
    sums[1, : len(plain.weights)] = -plain.weights
    fit_degree = degree // 2 + 1
    while comb(fit_degree + dimension, dimension) > 0.75 * len(inner):
        fit_degree -= 1
    polynomials, root = orthonormal(fit_degree, points).T, np.sqrt(inner)
    fit = np.linalg.pinv(polynomials[: len(inner)] * root[:, None]) * root
    weights = np.concatenate([inner, shares * inner.sum()])
    return RulePair(
        points, weights, len(shares), sums=sums, fit=fit, polynomials=polynomials
    )


def _probes(
    dimension: int, steps: int, slivers: bool, share: float
) -> tuple[Array, Array]:
    """The points besides the rules', and the share of the cell that each stands for."""
    points = lattice(dimension, steps or min(dimension, 2))
    # A thin slab along the lattice passes between its points, but not between these.
    if dimension > 1:
        points = np.hstack(
            [points, simplex_points(dimension, points.shape[1] // 4 * bool(steps))]
        )
    shares = np.full(points.shape[1], min(share, 1 / points.shape[1]))
    if not slivers:
        return points, shares
    vertices = np.eye(dimension, dimension + 1, 1)
    middles = (
        vertices if dimension == 1 else vertices[:, local_edges(dimension)].mean(axis=2)
    )[:, :, None]
    layers = inset(middles, DEPTHS).reshape(dimension, -1)
    # A probe on an edge would count a sliver as thick as its share, however thin that
    # is.
    kept = ((points > 0).all(axis=0) & (points.sum(axis=0) < 1 - 1e-9)) | (
        points % 1 == 0
    ).all(axis=0)
    return np.hstack([layers, points[:, kept]]), np.append(
        np.tile(3 * DEPTHS, middles.shape[1]), shares[kept]
    )


def misfit(samples: Samples, values: Array) -> Array:
    """What is left of values (..., q, c) at the samples of a pair, after a polynomial
    fit in each cell.
    """
    rule = samples.rule
    assert isinstance(rule, RulePair)
    return (
        values - rule.polynomials @ (rule.fit @ values[..., : -rule.probes, :])
        if values.any()
        else values
    )


def measure(samples: Samples, integrand: Integrand) -> Array:
    """Each term's integral, its change from the plain rule, and its error: (3, terms,
    c).
    """
    rule, terms = samples.rule, integrand(samples)
    assert isinstance(rule, RulePair)
    out = np.empty((3, len(terms), samples.theta.shape[2]))
    straight = len(samples.volume) == 1
    for index, (density, coefficient) in enumerate(terms):
        if len(density) == 1 and coefficient is None and straight:
            out[0, index], out[1:, index] = rule.sums[0].sum() * density[0], 0
            continue
        density = density if straight else density * samples.volume
        out[:2, index] = rule.sums @ (
            density if coefficient is None else _product(coefficient, density)
        )
        out[2, index] = 2 * np.abs(out[1, index])
        if coefficient is not None:
            out[2, index] += _misfit_error(samples, rule, coefficient, density)
    return out * samples.volume[0] if straight else out


def _misfit_error(
    samples: Samples, rule: RulePair, coefficient: Array, density: Array
) -> Array:
    """The integral (c,) of the part of a coefficient that no polynomial follows, times
    the density.
    """
    varying = coefficient - coefficient[..., :1, :]
    probes = slice(-rule.probes, None)
    # Where the density vanishes, a thin layer beside the probe may still count.
    if samples.pieces is None:
        mean = (rule.sums[0] @ np.abs(density))[..., None, :]
        density[..., probes, :] += (density[..., probes, :] == 0) * (
            BOUNDARY_DENSITY * mean
        )
    left = misfit(samples, varying)
    weighted = np.abs(_product(left, density))
    total = rule.weights @ weighted
    variation = rule.weights @ np.abs(_product(varying, density))
    usual = OUTLIER * (rule.sums[0] / rule.sums[0].sum() @ np.abs(left))[..., None, :]
    # Probes are moved.
    usual = usual + 100 * NUDGE * np.abs(varying[..., probes, :]).mean(
        axis=-2, keepdims=True
    )
    if coefficient.ndim > 2:  # its terms may cancel down to their own errors
        usual = usual + DERIVED * np.abs(coefficient[:, probes])
    outliers = (
        weighted[probes] - _product(usual, np.abs(density[..., probes, :]))
    ).clip(0)
    smoothness = np.minimum(1, total / (SMOOTH_MISFIT * variation + 1e-300))
    return np.maximum(total * smoothness, rule.weights[probes] @ outliers)


def _product(coefficient: Array, density: Array) -> Array:
    return (
        coefficient * density
        if density.ndim == 2
        else (coefficient * density).sum(axis=0)
    )
