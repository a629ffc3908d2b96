"""Quadrature that judges its own error.

A cell is sampled by two rules, by probes just inside its vertices and edges, where no rule has points,
and, if it is large, on a lattice. Its error is taken from the rules' disagreement and from how badly a
polynomial fits the coefficient, since two rules can agree at a jump by chance, or both miss a spike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import simplex_points
from femprior.domains.mesh import inset
from femprior.domains.refine import local_edges
from femprior.fem.element import Rule, lattice, orthonormal, quadrature
from femprior.fem.samples import NUDGE, Samples

Term = tuple[Array | None, Array]
"""An integrand as a product: a coefficient that may be rough, or None, and a smooth density; both (q, c)."""
Integrand = Callable[[Samples], Sequence[Term]]

# A smooth coefficient leaves a misfit even where the rules are exact. So one below this share of its
# variation counts less, in proportion, unless it stands out at a probe by this factor over the rest.
ROUGH_MISFIT, OUTLIER = 1e-3, 50
DEPTHS = 0.25 ** np.arange(2, 16)  # of probes near a piece's edges, where slivers and skins lie
SKIN = 0.1  # of the cell's mean density, about that at the first sample off the boundary
RESOLUTION = {1: 1024, 2: 64, 3: 16}  # lattice steps per flat unit, which is about half of Θ's width


@dataclass(frozen=True, eq=False, kw_only=True)
class Audit(Rule):
    """All the points, with weights that spread a misfit over the cell."""

    sums: Array  # (2, q): the weights of the finer rule, and their difference from the plain rule's
    fit: Array  # (modes, q − probes): least squares on the rules' points
    polynomials: Array  # (q, modes)


def lattice_steps(dimension: int, widths: Array, degree: int) -> Array:
    """For cells of these flat widths: a power of two, so that halves see what the whole saw; 0 for none."""
    steps = 2 ** np.ceil(
        np.log2((widths * RESOLUTION[dimension]).clip(1, 2 * RESOLUTION[dimension])) - 0.1
    ).astype(int)
    return np.where(steps > degree // 2 + 2, steps, 0)


@cache
def audit(dimension: int, degree: int, steps: int, slivers: bool) -> Audit:
    plain, fine = quadrature(dimension, degree), quadrature(dimension, degree + 1)
    if len(fine.weights) == len(plain.weights):
        fine = quadrature(dimension, degree + 2)
    inner = np.concatenate([plain.weights, fine.weights]) / 2
    probes, shares = _probes(dimension, steps, slivers, 1 / len(inner))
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
    return Audit(points, weights, len(shares), sums=sums, fit=fit, polynomials=polynomials)


def _probes(dimension: int, steps: int, slivers: bool, share: float) -> tuple[Array, Array]:
    """The points besides the rules', and the share of the cell that each stands for."""
    points = lattice(dimension, steps or min(dimension, 2))
    if dimension > 1:  # a thin slab along the lattice passes between its points, but not between these
        points = np.hstack([points, simplex_points(dimension, points.shape[1] // 4 * bool(steps))])
    shares = np.full(points.shape[1], min(share, 1 / points.shape[1]))
    if not slivers:
        return points, shares
    vertices = np.eye(dimension, dimension + 1, 1)
    rims = (vertices if dimension == 1 else vertices[:, local_edges(dimension)].mean(axis=2))[:, :, None]
    layers = inset(rims, DEPTHS).reshape(dimension, -1)
    # A probe on an edge would count a sliver as thick as its share, however thin that is.
    kept = ((points > 0).all(axis=0) & (points.sum(axis=0) < 1 - 1e-9)) | (points % 1 == 0).all(axis=0)
    return np.hstack([layers, points[:, kept]]), np.append(np.tile(3 * DEPTHS, rims.shape[1]), shares[kept])


def misfit(samples: Samples, values: Array) -> Array:
    """What is left of values (q, c) at the samples of an audit, after a polynomial fit in each cell."""
    assert isinstance(samples.rule, Audit)
    rule = samples.rule
    return values - rule.polynomials @ (rule.fit @ values[: -rule.probes]) if values.any() else values


def measure(samples: Samples, integrand: Integrand) -> Array:
    """Each term's integral, its change from the plain rule, and its error: (3, terms, c)."""
    assert isinstance(samples.rule, Audit)
    terms, rule = integrand(samples), samples.rule
    out = np.empty((3, len(terms), samples.theta.shape[2]))
    for index, (coefficient, density) in enumerate(terms):
        density = density * samples.volume
        out[:2, index] = rule.sums @ (density if coefficient is None else coefficient * density)
        out[2, index] = 2 * np.abs(out[1, index])
        if coefficient is not None:
            size, varying = np.abs(density, out=density), coefficient - coefficient[0]
            if samples.pieces is None:  # where the density vanishes, a skin beside the probe may still count
                size += (size == 0) * (SKIN * rule.sums[0] @ size)
            left = np.abs(misfit(samples, varying))
            total, variation = rule.weights @ (left * size), rule.weights @ (np.abs(varying) * size)
            probes, usual = slice(-rule.probes, None), rule.sums[0] / rule.sums[0].sum() @ left
            usual = OUTLIER * usual + 100 * NUDGE * np.abs(varying[probes]).mean(axis=0)  # probes are moved
            outliers = rule.weights[probes] @ ((left[probes] - usual).clip(0) * size[probes])
            out[2, index] += np.maximum(
                total * np.minimum(1, total / (ROUGH_MISFIT * variation + 1e-300)), outliers
            )
    return out
