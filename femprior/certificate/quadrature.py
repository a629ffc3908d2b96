"""Adaptive quadrature with an error estimate that is safe also where a coefficient
jumps or spikes.

Cells are first cut so that none hides a feature. Pieces with too much error are then
halved, and cut along jumps and kinks, which makes the integral exact where these are
flat.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.certificate.rules import Integrand, lattice_steps, measure, rule_pair
from femprior.domains.mesh import Mesh
from femprior.domains.refine import SHORTEST, local_edges, long_edges
from femprior.domains.topology import distinct_columns
from femprior.fem.element import COMPACT_RULES
from femprior.fem.pieces import as_pieces, as_simplices, cut_pieces
from femprior.fem.samples import Pieces, batches
from femprior.progress import report
from femprior.resolution.layers import THINNEST_UNCUT
from femprior.resolution.meshes import Fitted, edge_crossings, resolving
from femprior.resolution.subject import Coefficient
from femprior.resolution.survey import Resolution

TINY = 1e-280  # an allowance below this could overflow a quotient
MOST_ROUNDS = 48  # of halving; by then pieces are as small as rounding
MOST_POINTS = 10**7  # sampled in pieces: some seconds of work
SMALL_DEGREE = 5  # serves for pieces narrower than their cell over its degree, ...
MANY_PIECES = 200  # ... if there are so many that it pays

VALUE, CORRECTION, ERROR = range(3)  # the rows that `measure` gives


@dataclass(frozen=True)
class Integrals:
    """The integrals with their errors, and what it took to get them.

    Attributes
    ----------
    values, errors
        One for each term.
    corrections
        For each term, the sum over the cells of how far the plain rule was from the
        final value.
    pieces, jumps
        The pieces that tile the cells that were divided, and those cells among them
        that hold a jump.
    unsettled
        Points θ (p, m) at which an integral was still growing when the pieces had
        shrunk to rounding.
    blind
        Whether the last term is not 0 in a cell that could not be resolved. The
        errors then mean nothing.
    """

    values: Array
    errors: Array
    corrections: Array
    pieces: Pieces | None
    jumps: Array
    unsettled: Array
    blind: bool = False


def integrate(
    mesh: Mesh,
    degree: int,
    integrand: Integrand,
    allowance: Callable[[Array], Array],
    breaks: Coefficient,
    resolutions: Sequence[Resolution],
) -> Integrals:
    """Integrate until Σ error / allowance(values) ≤ 1 over the terms, or the work runs
    out.

    `breaks` jumps wherever a coefficient does, and `resolutions` are those of the
    coefficients.
    """
    steps = lattice_steps(mesh.dimension, mesh.widths, degree)
    # A layer that is too thick to be cut out must meet a probe.
    layered = mesh.dimension > 1 and any(each.has_walls for each in resolutions)
    along = THINNEST_UNCUT * layered
    whole = None
    for count in (counts := np.flatnonzero(np.bincount(steps))):
        cells = np.flatnonzero(steps == count) if len(counts) > 1 else None
        for samples in batches(
            mesh, rule_pair(mesh.dimension, degree, int(count), False, along), cells
        ):
            measured = measure(samples, integrand)
            whole = (
                np.empty((*measured.shape[:2], mesh.size)) if whole is None else whole
            )
            whole[:, :, samples.cells] = measured
    assert whole is not None
    values, errors = whole[VALUE].sum(axis=1), whole[ERROR].sum(axis=1)
    fitted = resolving(resolutions, mesh, graded=True)
    hidden = fitted.mesh.size > mesh.size or fitted.unresolved.any()
    if not hidden and (errors / np.maximum(allowance(values), TINY)).sum() <= 1:
        corrections = np.abs(whole[CORRECTION]).sum(axis=1)
        return Integrals(
            values,
            errors,
            corrections,
            None,
            np.empty(0, int),
            np.empty((mesh.dimension, 0)),
        )
    subdivision = _Subdivision(mesh, degree, integrand, breaks, along, whole)
    if hidden:
        subdivision.expose(fitted)
    return subdivision.run(allowance)


class _Subdivision:
    """The pieces so far. Halving keeps them fat, so the cuts along jumps are made
    afresh in each.
    """

    def __init__(
        self,
        mesh: Mesh,
        degree: int,
        integrand: Integrand,
        breaks: Coefficient,
        along: int,
        whole: Array,
    ) -> None:
        self.mesh, self.degree, self.integrand = mesh, degree, integrand
        self.breaks, self.along = breaks, along
        self.plain = whole[VALUE] - whole[CORRECTION]
        self.pieces = Pieces.whole(mesh.dimension, np.arange(mesh.size))
        self.measured = whole
        # Of the cuts.
        self.fractions = np.full((len(local_edges(mesh.dimension)), mesh.size), np.nan)
        # Whether each piece has been searched for jumps.
        self.is_cut = np.zeros(mesh.size, bool)
        self.points = 0
        self.blind = False

    def expose(self, fitted: Fitted) -> None:
        """Replace the cells that hid a feature by their parts in the fitted mesh."""
        hid = (np.bincount(fitted.parents)[fitted.parents] > 1) | fitted.unresolved
        parts = as_pieces(self.mesh, fitted.mesh.part(hid), fitted.parents[hid])
        self._replace(np.unique(parts.cells), parts, fitted.unresolved[hid])

    def run(self, allowance: Callable[[Array], Array]) -> Integrals:
        totals: list[float] = []
        while True:
            allowed = allowance(self.measured[VALUE].sum(axis=1))
            load = 1 / np.maximum(allowed, TINY) @ self.measured[ERROR]
            totals.append(load.sum())
            # Noise, which no division cures, soon shows in the work. A spike takes many
            # rounds but little.
            stalled = (
                len(totals) > 6
                and totals[-1] > 0.7 * totals[-6]
                and self.points > MOST_POINTS / 20
            )
            spent = self.points > MOST_POINTS or len(totals) > MOST_ROUNDS or self.blind
            if totals[-1] <= 1 or stalled or spent:
                return self._result(load)
            order = np.argsort(load, kind="stable")
            harmless = load[order].cumsum() <= max(0.5, 0.05 * totals[-1])
            self._divide(order[~harmless][-MOST_POINTS // 1000 :])

    def _divide(self, chosen: Array) -> None:
        """Look for jumps in these pieces or, if that has been done, in their halves."""
        old = self.pieces[chosen]
        edges = as_simplices(self.mesh, old).edges().corners
        lengths = np.linalg.norm(edges[:, 1] - edges[:, 0], axis=0).reshape(
            -1, len(chosen)
        )
        halved = (
            long_edges(lengths)
            & (lengths > SHORTEST * self.mesh.rounding)
            & self.is_cut[chosen]
        )
        new = cut_pieces(old, np.where(halved, 0.5, np.nan), lengths)[0]
        self._replace(chosen, new, np.zeros(len(new.cells), bool))
        report(f"checking the integrals on {len(self.is_cut):,} pieces")

    def _replace(self, old: Array, new: Pieces, unresolved: Array) -> None:
        fractions = edge_crossings(
            self.breaks, as_simplices(self.mesh, new), kinks=True
        )
        parts, parents = cut_pieces(new, fractions)
        each = self._measure(
            parts, np.ptp(new.corners, axis=1).max(axis=0)[parents], unresolved[parents]
        )
        summed = np.add.reduceat(
            each, np.searchsorted(parents, np.arange(len(new.cells))), axis=2
        )
        kept = np.ones(len(self.is_cut), bool)
        kept[old] = False
        self.pieces = Pieces.join([self.pieces[kept], new])
        self.measured = np.dstack([self.measured[:, :, kept], summed])
        self.fractions = np.hstack([self.fractions[:, kept], fractions])
        self.is_cut = np.append(self.is_cut[kept], np.ones(len(new.cells), bool))

    def _measure(self, parts: Pieces, sizes: Array, unresolved: Array) -> Array:
        """What `measure` gives for parts `sizes` times as wide as their cells."""
        mesh, p = self.mesh, self.mesh.dimension
        # On a smooth integrand a higher degree does more than halving, as long as there
        # is a compact rule.
        higher = max(self.degree, min(self.degree + 4, COMPACT_RULES[p] - 1))
        small = (sizes * self.degree < 1) & (len(sizes) > MANY_PIECES)
        degrees = np.where(small, min(self.degree, SMALL_DEGREE), higher)
        steps = lattice_steps(
            p, 2 * sizes.clip(max=0.5) * mesh.widths[parts.cells], self.degree
        )
        kinds, kind = distinct_columns(np.array([degrees, steps]))
        each = np.empty((*self.measured.shape[:2], len(sizes)))
        for index, (degree, count) in enumerate(kinds.T.tolist()):
            rule, which = rule_pair(p, degree, count, True, self.along), kind == index
            found = [
                measure(samples, self.integrand)
                for samples in batches(mesh, rule, parts[which])
            ]
            each[:, :, which] = np.dstack(found)
            self.points += int(which.sum()) * len(rule.weights)
        # The last term is an energy, which is 0 only where no flux passes.
        self.blind |= bool(each[VALUE, -1, unresolved].any())
        return each

    def _result(self, load: Array) -> Integrals:
        mesh, cells = self.mesh, self.pieces.cells
        by_cell = np.array(
            [np.bincount(cells, row, mesh.size) for row in self.measured[VALUE]]
        )
        worst = as_simplices(mesh, self.pieces[load.argmax(axis=0, keepdims=True)])
        stuck = load.max() >= 0.1 and worst.finest[0] >= 1 / (4 * SHORTEST)
        return Integrals(
            blind=self.blind,
            values=by_cell.sum(axis=1),
            errors=self.measured[ERROR].sum(axis=1),
            corrections=np.abs(by_cell - self.plain).sum(axis=1),
            pieces=cut_pieces(self.pieces[self.is_cut], self.fractions[:, self.is_cut])[
                0
            ],
            jumps=np.unique(cells[np.isfinite(self.fractions).any(axis=0)]),
            unsettled=worst.placed(worst.corners.mean(axis=1, keepdims=True))[
                :, 0, : int(stuck)
            ],
        )
