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

from femprior.arrays import TINY, Array
from femprior.domains.refine import local_edges
from femprior.domains.sampling import simplex_points
from femprior.domains.simplex import inset, lattice
from femprior.fem.element import Rule, orthonormal, quadrature
from femprior.fem.samples import NUDGE, Samples
from femprior.fields.derivative import GRADIENT_ERROR

# A smooth coefficient leaves a misfit even where the rules are exact. So a misfit below
# this share of its variation counts less, in proportion.
SMOOTH_MISFIT = 1e-3
# It counts in full where it stands out at a probe by this factor.
OUTLIER = 50
# The depths of the probes near a piece's edges, where slivers lie.
DEPTHS = 0.25 ** np.arange(2, 16)
# At a probe where a density vanishes, it counts as this share of its mean.
BOUNDARY_DENSITY = 0.1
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
    """The steps of the lattice in cells of these flat widths, or 0 if none is needed.

    They are powers of two, so that the halves of a cell see what the whole saw.
    """
    wanted = (widths * LATTICE[dimension]).clip(1, 2 * LATTICE[dimension])
    steps = 2 ** np.ceil(np.log2(wanted) - 0.1).astype(int)
    return np.where(steps > degree // 2 + 2, steps, 0)


@cache
def rule_pair(
    dimension: int, degree: int, steps: int, slivers: bool, edge_probes: int
) -> RulePair:
    """The rules of this degree and the next, with their probes.

    Parameters
    ----------
    steps
        Those of the lattice.
    slivers
        Whether to probe ever closer to the middle of each edge.
    edge_probes
        How many probes lie along each edge.
    """
    plain = quadrature(dimension, degree)
    fine = quadrature(dimension, degree + 1)
    if len(fine.weights) == len(plain.weights):
        fine = quadrature(dimension, degree + 2)
    inner = np.concatenate([plain.weights, fine.weights]) / 2
    probes, shares = _probes(dimension, steps, slivers, edge_probes, 1 / len(inner))
    points = np.hstack([plain.points, fine.points, probes])
    weights = np.concatenate([inner, shares * inner.sum()])
    sums = np.zeros((2, len(weights)))
    sums[:, len(plain.weights) : len(inner)] = fine.weights
    sums[1, : len(plain.weights)] = -plain.weights

    fit_degree = degree // 2 + 1
    while comb(fit_degree + dimension, dimension) > 0.75 * len(inner):
        fit_degree -= 1
    polynomials = orthonormal(fit_degree, points).T
    root = np.sqrt(inner)
    fit = np.linalg.pinv(polynomials[: len(inner)] * root[:, None]) * root
    return RulePair(
        points, weights, len(shares), sums=sums, fit=fit, polynomials=polynomials
    )


def _probes(
    dimension: int, steps: int, slivers: bool, edge_probes: int, share: float
) -> tuple[Array, Array]:
    """The points besides the rules', and the share of the cell that each stands for."""
    vertices = np.eye(dimension, dimension + 1, 1)
    start, stop = vertices[:, local_edges(dimension).T, None].swapaxes(0, 1)
    points = lattice(dimension, steps or min(dimension, 2))
    if dimension > 1 and steps:
        # A thin slab along the lattice passes between its points, but not these.
        points = np.hstack([points, simplex_points(dimension, points.shape[1] // 4)])
    shares = np.full(points.shape[1], min(share, 1 / points.shape[1]))
    if slivers:
        # A probe on an edge would count any sliver as thick as its share.
        interior = (points > 0).all(axis=0) & (points.sum(axis=0) < 1 - 1e-9)
        kept = interior | (points % 1 == 0).all(axis=0)
        middles = vertices[..., None] if dimension == 1 else (start + stop) / 2
        graded = inset(middles, DEPTHS).reshape(dimension, -1)
        points = np.hstack([graded, points[:, kept]])
        shares = np.append(np.tile(3 * DEPTHS, middles.shape[1]), shares[kept])
    if edge_probes:
        on_edges = start + (stop - start) * (np.arange(edge_probes) + 0.5) / edge_probes
        beside = inset(on_edges, DEPTHS[0]).reshape(dimension, -1)
        points = np.hstack([points, beside])
        shares = np.append(shares, np.full(beside.shape[1], 1 / beside.shape[1]))
    return points, shares


def misfit(samples: Samples, values: Array) -> Array:
    """What a polynomial fit in each cell leaves of values (..., q, c)."""
    rule = samples.rule
    assert isinstance(rule, RulePair)
    if not values.any():
        return values
    return values - rule.polynomials @ (rule.fit @ values[..., : -rule.probes, :])


def measure(samples: Samples, integrand: Integrand) -> Array:
    """Each term's integral, change from the plain rule, and error: (3, terms, c)."""
    rule = samples.rule
    assert isinstance(rule, RulePair)
    terms = integrand(samples)
    measured = np.zeros((3, len(terms), samples.theta.shape[2]))
    value, correction, error = measured
    straight = len(samples.volume) == 1
    for index, (density, coefficient) in enumerate(terms):
        if not straight:
            density = density * samples.volume
        if coefficient is None and len(density) == 1:
            value[index] = rule.sums[0].sum() * density[0]
            continue
        product = density if coefficient is None else _product(coefficient, density)
        value[index], correction[index] = rule.sums @ product
        error[index] = 2 * np.abs(correction[index])
        if coefficient is None:
            continue
        unfitted = _misfit_error(samples, rule, coefficient, density)
        if samples.pieces is not None:
            # Where the density vanishes at a pole, the product is the smoother one.
            of_product = rule.weights @ np.abs(misfit(samples, product))
            unfitted = np.minimum(unfitted, of_product)
        error[index] += unfitted
    return measured * samples.volume[0] if straight else measured


def _misfit_error(
    samples: Samples, rule: RulePair, coefficient: Array, density: Array
) -> Array:
    """The integral (c,) of the density times what no polynomial follows."""
    probes = np.s_[..., -rule.probes :, :]
    if samples.pieces is None:
        # Where the density vanishes, a thin layer beside the probe may still count.
        mean = (rule.sums[0] @ np.abs(density))[..., None, :]
        density[probes] += (density[probes] == 0) * (BOUNDARY_DENSITY * mean)
    varying = coefficient - coefficient[..., :1, :]
    residual = misfit(samples, varying)
    weighted = np.abs(_product(residual, density))
    total = rule.weights @ weighted
    variation = rule.weights @ np.abs(_product(varying, density))
    roughness = np.minimum(1, total / (SMOOTH_MISFIT * variation + TINY))

    # At a probe, some residual is to be expected: that of a smooth function, that from
    # moving the probe into the cell, and that of terms which cancel.
    mean_residual = rule.sums[0] / rule.sums[0].sum() @ np.abs(residual)
    mean_change = np.abs(varying[probes]).mean(axis=-2)
    expected = (OUTLIER * mean_residual + 100 * NUDGE * mean_change)[..., None, :]
    if coefficient.ndim > 2:
        expected = expected + GRADIENT_ERROR * np.abs(coefficient[probes])
    outliers = (weighted[probes] - _product(expected, np.abs(density[probes]))).clip(0)
    return np.maximum(total * roughness, rule.weights[-rule.probes :] @ outliers)


def _product(coefficient: Array, density: Array) -> Array:
    product = coefficient * density
    return product if density.ndim == 2 else product.sum(axis=0)
