"""Integrals that come with a safe estimate of their error, also where a coefficient jumps inside a cell.

Every cell is sampled by two rules, and by probes just inside its vertices and edges, where no rule has
points. Its error is taken from the rules' disagreement and from how badly a polynomial fits the
coefficient, since two rules can agree at a jump by chance. Cells with too much error are divided into
pieces, and the pieces are cut along the jumps, which makes the integral exact for a flat jump.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import comb

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import local_edges, long_edges
from femprior.fem.element import Rule, orthonormal, quadrature
from femprior.fem.jumps import Coefficient, cut_pieces, edge_crossings, flat_corners
from femprior.fem.samples import Pieces, Samples, batches
from femprior.progress import report

Term = tuple[Array | None, Array]
"""An integrand as a product: a coefficient that may be rough, or None, and a smooth density; both (q, c)."""
Integrand = Callable[[Samples], Sequence[Term]]

ROUGH_MISFIT = (
    0.03  # a misfit of this share of the coefficient's variation counts in full, a smaller one less
)
DEPTHS = 0.25 ** np.arange(
    2, 16
)  # probes in a piece close in on its edges: a curved jump leaves slivers there
MAX_ROUNDS = 48  # of halving; by then pieces are as small as rounding
MAX_POINTS = 10**7  # sampled in pieces: some seconds of work
SMALL_PIECE, SMALL_PIECE_DEGREE = (
    1.0,
    5,
)  # pieces below this size, in cells per degree, get a cheaper rule, ...
MANY_PIECES = 200  # ... if there are so many that it pays


@dataclass(frozen=True)
class Integrals:
    """The integrals (terms,) with their errors, and what it took to get them.

    `drift` (terms,) sums over the cells how far the plain rule of the given degree is from the final value.
    `pieces` tile the cells that had to be divided; `jumps` are those among them in which a jump was found.
    """

    values: Array
    errors: Array
    drift: Array
    pieces: Pieces | None
    jumps: Array


@dataclass(frozen=True)
class _Audit:
    rule: Rule  # all points, with weights that spread a misfit over the cell
    sums: Array  # (2, q): the weights of the finer rule, and their difference from the plain rule's
    fit: Array  # (modes, q): least squares on the rules' points
    polynomials: Array  # (q, modes)

    def misfit(self, values: Array) -> Array:
        return values - self.polynomials @ (self.fit @ values)


@cache
def _audit(dimension: int, degree: int, slivers: bool) -> _Audit:
    plain = quadrature(dimension, degree)
    fine = quadrature(dimension, degree + 1)
    if len(fine.weights) == len(plain.weights):
        fine = quadrature(dimension, degree + 2)
    vertices = np.eye(dimension, dimension + 1, 1)
    middles = vertices[:, local_edges(dimension)].mean(axis=2)
    points, inner = np.hstack([plain.points, fine.points]), np.concatenate([plain.weights, fine.weights]) / 2
    volume = plain.weights.sum()
    probes, shares = vertices, np.full(dimension + 1, volume / len(inner))
    if dimension > 1:
        depths, widths = (DEPTHS, 3 * DEPTHS) if slivers else (np.zeros(1), np.ones(1) / len(inner))
        layers = middles[:, :, None] + depths * (1 / (dimension + 1) - middles[:, :, None])
        probes = np.hstack([layers.reshape(dimension, -1), vertices])
        shares = np.concatenate([np.tile(widths * volume, middles.shape[1]), shares])
    rule = Rule(np.hstack([points, probes]), np.concatenate([inner, shares]), len(shares))
    sums = np.zeros((2, len(rule.weights)))
    sums[:, len(plain.weights) : len(inner)] = fine.weights
    sums[1, : len(plain.weights)] = -plain.weights
    fit_degree = degree // 2 + 1
    while comb(fit_degree + dimension, dimension) > 0.75 * len(inner):
        fit_degree -= 1
    polynomials, root = orthonormal(fit_degree, rule.points).T, np.sqrt(inner)
    fit = np.linalg.pinv(polynomials[: len(inner)] * root[:, None]) * root
    return _Audit(rule, sums, np.pad(fit, ((0, 0), (0, len(shares)))), polynomials)


def misfit(samples: Samples, degree: int, values: Array) -> Array:
    """What is left of values (q, c) on whole cells, at the samples of `integrate`, after a polynomial fit."""
    return _audit(samples.mesh.dimension, degree, False).misfit(values)


def _measure(samples: Samples, audit: _Audit, integrand: Integrand) -> Array:
    """Each term's integral, its change from the plain rule, and its error: (3, terms, c)."""
    terms = integrand(samples)
    out = np.empty((3, len(terms), samples.theta.shape[2]))
    for index, (coefficient, density) in enumerate(terms):
        density = density * samples.volume
        out[:2, index] = audit.sums @ (density if coefficient is None else coefficient * density)
        out[2, index] = 2 * np.abs(out[1, index])
        if coefficient is not None:
            size = np.abs(density, out=density)
            varying = coefficient - coefficient[0]
            parts = audit.misfit(varying), varying
            left, variation = (audit.rule.weights @ (np.abs(part, out=part) * size) for part in parts)
            out[2, index] += left * np.minimum(1, left / (ROUGH_MISFIT * variation + 1e-300))
    return out


def integrate(
    mesh: Mesh,
    degree: int,
    integrand: Integrand,
    allowance: Callable[[Array], Array],
    rough: Coefficient,
) -> Integrals:
    """Integrate until Σ error / allowance(values) ≤ 1 over the terms, or the work limit is reached.

    `rough` is a function that jumps wherever a coefficient does. A coefficient must be finite at all
    samples; `Samples.finite` repairs the probes, which rounding can put on a singular boundary.
    """
    audit, first = _audit(mesh.dimension, degree, False), None
    for samples in batches(mesh, audit.rule):
        measured = _measure(samples, audit, integrand)
        first = np.empty((*measured.shape[:2], mesh.size)) if first is None else first
        first[:, :, samples.cells] = measured
    assert first is not None
    values, errors = first[0].sum(axis=1), first[2].sum(axis=1)
    if (errors / allowance(values)).sum() <= 1:
        return Integrals(values, errors, np.abs(first[1]).sum(axis=1), None, np.empty(0, int))
    return _Subdivision(mesh, degree, integrand, rough, first).run(allowance)


class _Subdivision:
    """The pieces so far. They are only ever halved, and so stay fat; cuts along jumps are made afresh."""

    def __init__(
        self, mesh: Mesh, degree: int, integrand: Integrand, rough: Coefficient, first: Array
    ) -> None:
        self.mesh, self.degree, self.integrand, self.rough = mesh, degree, integrand, rough
        self.plain = first[0] - first[1]
        self.pieces, self.measured = Pieces.whole(mesh.dimension, np.arange(mesh.size)), first
        self.fractions = np.full((len(local_edges(mesh.dimension)), mesh.size), np.nan)
        self.searched = np.zeros(mesh.size, bool)
        self.points = 0

    def run(self, allowance: Callable[[Array], Array]) -> Integrals:
        history: list[float] = []
        for _ in range(MAX_ROUNDS):
            load = (1 / allowance(self.measured[0].sum(axis=1))) @ self.measured[2]
            history.append(load.sum())
            stalled = len(history) > 6 and history[-1] > 0.7 * history[-6]  # noise, which no division cures
            if history[-1] <= 1 or stalled or self.points > MAX_POINTS:
                break
            order = np.argsort(load, kind="stable")
            left = load[order].cumsum() <= max(0.5, 0.05 * history[-1])
            self.divide(order[~left][-MAX_POINTS // 1000 :])
        cells = self.pieces.cells
        final = np.array([np.bincount(cells, row, self.mesh.size) for row in self.measured[0]])
        drift = np.abs(final - self.plain).sum(axis=1)
        pieces = cut_pieces(self.pieces[self.searched], self.fractions[:, self.searched])[0]
        jumps = np.unique(cells[np.isfinite(self.fractions).any(axis=0)])
        return Integrals(final.sum(axis=1), self.measured[2].sum(axis=1), drift, pieces, jumps)

    def divide(self, chosen: Array) -> None:
        """Look for jumps in these pieces or, where that has been done, in their halves."""
        mesh, old = self.mesh, self.pieces[chosen]
        corners = flat_corners(mesh, old)
        start, stop = (corners[:, ends] for ends in local_edges(mesh.dimension).T)
        lengths = np.sqrt(((stop - start) ** 2).sum(axis=0))
        new = cut_pieces(old, np.where(long_edges(lengths) & self.searched[chosen], 0.5, np.nan), lengths)[0]
        fractions = edge_crossings(self.rough, mesh, new, kinks=True)
        parts, parents = cut_pieces(new, fractions)
        each = np.empty((*self.measured.shape[:2], len(parents)))
        # On a small piece the density is nearly a polynomial of low degree.
        size = np.ptp(new.corners, axis=1).max(axis=0)[parents]
        small = (size * self.degree < SMALL_PIECE) & (len(parents) > MANY_PIECES)
        for which, degree in [(small, min(self.degree, SMALL_PIECE_DEGREE)), (~small, self.degree)]:
            if which.any():
                audit = _audit(mesh.dimension, degree, True)
                measured = [
                    _measure(batch, audit, self.integrand)
                    for batch in batches(mesh, audit.rule, parts[which])
                ]
                each[:, :, which] = np.dstack(measured)
                self.points += int(which.sum()) * len(audit.rule.weights)
        starts = np.searchsorted(parents, np.arange(len(new.cells)))
        kept = np.ones(len(self.searched), bool)
        kept[chosen] = False
        self.pieces = Pieces.join([self.pieces[kept], new])
        self.measured = np.dstack([self.measured[:, :, kept], np.add.reduceat(each, starts, axis=2)])
        self.fractions = np.hstack([self.fractions[:, kept], fractions])
        self.searched = np.concatenate([self.searched[kept], np.ones(len(new.cells), bool)])
        report(f"checking the integrals on {len(self.searched):,} pieces")
