"""Integrals that come with a safe estimate of their error, also where a coefficient jumps inside a cell.

Cells whose audit shows too much error are divided into pieces, and the pieces are cut along jumps and
kinks, which makes the integral exact where these are flat.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.domains.refine import SHORTEST, local_edges, long_edges
from femprior.domains.topology import distinct_columns
from femprior.fem.audit import Integrand, audit, lattice_steps, measure
from femprior.fem.element import COMPACT_RULES
from femprior.fem.jumps import Coefficient, cut_pieces, edge_crossings, flat_corners
from femprior.fem.samples import Pieces, batches
from femprior.progress import report

TINY = 1e-280  # an allowance below this could overflow a quotient
MAX_ROUNDS = 48  # of halving; by then pieces are as small as rounding
MAX_POINTS = 10**7  # sampled in pieces: some seconds of work
# Pieces narrower than this, in cells per degree, get a cheaper rule if there are so many that it pays.
SMALL_PIECE, SMALL_PIECE_DEGREE, MANY_PIECES = 1.0, 5, 200


@dataclass(frozen=True)
class Integrals:
    """The integrals (terms,) with their errors, and what it took to get them.

    `drift` (terms,) sums over the cells how far the plain rule of the given degree is from the final value.
    `pieces` tile the cells that had to be divided; `jumps` are those among them in which a jump was found.
    `unsettled` is a point θ (p,) where the integral was still growing when the pieces reached rounding.
    """

    values: Array
    errors: Array
    drift: Array
    pieces: Pieces | None
    jumps: Array
    unsettled: Array | None = None


def integrate(
    mesh: Mesh,
    degree: int,
    integrand: Integrand,
    allowance: Callable[[Array], Array],
    rough: Coefficient,
    closeness: Array | float = 1.0,
) -> Integrals:
    """Integrate until Σ error / allowance(values) ≤ 1 over the terms, or the work limit is reached.

    `rough` is a function that jumps wherever a coefficient does. A coefficient must be finite at all
    samples; `Samples.finite` repairs the probes, which rounding can put on a singular boundary.
    `closeness` scales how finely each cell is searched for narrow features.
    """
    steps = lattice_steps(mesh.dimension, mesh.widths * closeness, degree)
    first = None
    for count in (counts := np.flatnonzero(np.bincount(steps))):
        cells = np.flatnonzero(steps == count) if len(counts) > 1 else None
        for samples in batches(mesh, audit(mesh.dimension, degree, int(count), False), cells):
            measured = measure(samples, integrand)
            first = np.empty((*measured.shape[:2], mesh.size)) if first is None else first
            first[:, :, samples.cells] = measured
    assert first is not None
    values, errors = first[0].sum(axis=1), first[2].sum(axis=1)
    if (errors / np.maximum(allowance(values), TINY)).sum() <= 1:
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
        # On a smooth integrand a higher degree does more than halving, as long as there is a compact rule.
        self.higher = max(degree, min(degree + 4, COMPACT_RULES[mesh.dimension] - 1))

    def run(self, allowance: Callable[[Array], Array]) -> Integrals:
        history: list[float] = []
        for _ in range(MAX_ROUNDS):
            load = self.load(allowance)
            history.append(load.sum())
            # Noise, which no division cures, soon shows in the work; a spike takes many rounds but little.
            stalled = len(history) > 6 and history[-1] > 0.7 * history[-6] and self.points > MAX_POINTS / 20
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
        return Integrals(
            final.sum(axis=1), self.measured[2].sum(axis=1), drift, pieces, jumps, self.unsettled(allowance)
        )

    def load(self, allowance: Callable[[Array], Array]) -> Array:
        """The share of the allowance that each piece's errors take."""
        return 1 / np.maximum(allowance(self.measured[0].sum(axis=1)), TINY) @ self.measured[2]

    def unsettled(self, allowance: Callable[[Array], Array]) -> Array | None:
        load = self.load(allowance)
        worst = self.pieces[load.argmax(axis=0, keepdims=True)]
        corners = flat_corners(self.mesh, worst)
        if load.max() < 0.1 or np.ptp(corners, axis=1).max() > 4 * SHORTEST * self.mesh.rounding:
            return None
        return self.mesh.place(corners.mean(axis=1), self.mesh.roots[worst.cells])[:, 0]

    def divide(self, chosen: Array) -> None:
        """Look for jumps in these pieces or, where that has been done, in their halves."""
        mesh, old = self.mesh, self.pieces[chosen]
        corners = flat_corners(mesh, old)
        start, stop = (corners[:, ends] for ends in local_edges(mesh.dimension).T)
        lengths = np.sqrt(((stop - start) ** 2).sum(axis=0))
        halved = long_edges(lengths) & (lengths > SHORTEST * mesh.rounding) & self.searched[chosen]
        new = cut_pieces(old, np.where(halved, 0.5, np.nan), lengths)[0]
        fractions = edge_crossings(self.rough, mesh, new, kinks=True)
        parts, parents = cut_pieces(new, fractions)
        each = self.measure(parts, np.ptp(new.corners, axis=1).max(axis=0)[parents])
        starts = np.searchsorted(parents, np.arange(len(new.cells)))
        kept = np.ones(len(self.searched), bool)
        kept[chosen] = False
        self.pieces = Pieces.join([self.pieces[kept], new])
        self.measured = np.dstack([self.measured[:, :, kept], np.add.reduceat(each, starts, axis=2)])
        self.fractions = np.hstack([self.fractions[:, kept], fractions])
        self.searched = np.concatenate([self.searched[kept], np.ones(len(new.cells), bool)])
        report(f"checking the integrals on {len(self.searched):,} pieces")

    def measure(self, parts: Pieces, sizes: Array) -> Array:
        """The audit (3, terms, parts) of parts that are `sizes` times as wide as their cells."""
        mesh, p = self.mesh, self.mesh.dimension
        small = (sizes * self.degree < SMALL_PIECE) & (len(sizes) > MANY_PIECES)
        degrees = np.where(small, min(self.degree, SMALL_PIECE_DEGREE), self.higher)
        kinds = np.array(
            [degrees, lattice_steps(p, 2 * sizes.clip(max=0.5) * mesh.widths[parts.cells], self.degree)]
        )
        each = np.empty((*self.measured.shape[:2], len(sizes)))
        for degree, steps in distinct_columns(kinds)[0].T.tolist():
            which, rule = np.equal(kinds.T, (degree, steps)).all(axis=1), audit(p, degree, steps, True)
            each[:, :, which] = np.dstack(
                [measure(batch, self.integrand) for batch in batches(mesh, rule, parts[which])]
            )
            self.points += int(which.sum()) * len(rule.weights)
        return each
