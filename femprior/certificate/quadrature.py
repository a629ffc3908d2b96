"""Adaptive quadrature whose error estimate is safe where a coefficient jumps or spikes.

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
from femprior.resolution.enclosures import UNDERFLOW
from femprior.resolution.layers import THINNEST_UNCUT
from femprior.resolution.meshes import Fitted, edge_crossings, resolving
from femprior.resolution.subject import Coefficient
from femprior.resolution.survey import Resolution

# The limits of work. After so many rounds of halving, pieces are as small as rounding.
MOST_ROUNDS = 48
MOST_POINTS = 10**7
MOST_DIVIDED = 10_000  # pieces in one round
# The error has stalled if it is above this share of what it was so many rounds ago.
# A stalled quadrature gets fewer points.
STALLED_SHARE = 0.7
STALLED_ROUNDS = 5
STALLED_POINTS = MOST_POINTS // 20
# A function of many entries gets up to so many times fewer points.
MOST_COST = 10
# If pieces are many, this degree serves for those much narrower than their cell.
MANY_PIECES = 200
SMALL_DEGREE = 5

# The first and the last of the rows that `measure` gives.
VALUE = 0
ERROR = 2


@dataclass(frozen=True)
class Integrals:
    """The integrals with their errors, and what it took to get them.

    Attributes
    ----------
    values, errors
        One for each term.
    pieces, jumps
        The pieces that tile the cells that were divided, and those cells among them
        that hold a jump.
    unsettled
        Points θ (p, m) at which an integral was still growing when the pieces had
        shrunk to rounding.
    unreliable
        Whether a flux passes through a cell whose coefficients could not be resolved.
        The errors then mean nothing.
    """

    values: Array
    errors: Array
    pieces: Pieces | None
    jumps: Array
    unsettled: Array
    unreliable: bool = False


def integrate(
    mesh: Mesh,
    degree: int,
    integrand: Integrand,
    allowance: Callable[[Array], Array],
    breaks: Coefficient | None,
    resolutions: Sequence[Resolution],
) -> Integrals:
    """Integrate until the errors are within their allowance, or the work runs out.

    Parameters
    ----------
    allowance
        From the integrals of the terms to the error that each may have by itself.
    breaks
        A function that jumps wherever a coefficient does; None if no jump is sought.
    resolutions
        Those of the coefficients.
    """
    # The fitted mesh cuts out only thin layers. Probes on the edges find the others.
    layered = mesh.dimension > 1 and any(each.has_walls for each in resolutions)
    edge_probes = THINNEST_UNCUT * layered
    whole = _whole_cells(mesh, degree, integrand, edge_probes)
    fitted = resolving(resolutions, mesh, graded=True)
    # A cell hides a feature if the mesh that resolves the coefficients divides it.
    hidden = fitted.mesh.size > mesh.size or fitted.unresolved.any()
    if not hidden and _error_shares(whole, allowance).sum() <= 1:
        return Integrals(
            values=whole[VALUE].sum(axis=1),
            errors=whole[ERROR].sum(axis=1),
            pieces=None,
            jumps=np.empty(0, int),
            unsettled=np.empty((mesh.dimension, 0)),
        )
    subdivision = _Subdivision(mesh, degree, integrand, breaks, edge_probes, whole)
    if hidden:
        subdivision.adopt(fitted)
    cost = np.clip(sum(each.subject.cost for each in resolutions), 1, MOST_COST)
    return subdivision.run(allowance, MOST_POINTS / cost)


def _whole_cells(
    mesh: Mesh, degree: int, integrand: Integrand, edge_probes: int
) -> Array:
    """What `measure` gives for all the cells."""
    steps = lattice_steps(mesh.dimension, _mean_widths(mesh), degree)
    kinds = np.flatnonzero(np.bincount(steps)).tolist()
    found = []
    for count in kinds:
        rule = rule_pair(mesh.dimension, degree, count, False, edge_probes)
        cells = np.flatnonzero(steps == count) if len(kinds) > 1 else None
        for samples in batches(mesh, rule, cells):
            found.append((samples.cells, measure(samples, integrand)))
    whole = np.empty((*found[0][1].shape[:2], mesh.size))
    for where, measured in found:
        whole[:, :, where] = measured
    return whole


def _mean_widths(mesh: Mesh) -> Array:
    """The widths, in flat coordinates, of well-shaped cells of the same volumes.

    A lattice then has as many points for a volume in slender cells as in others.
    """
    return np.asarray((mesh.affine[1] / mesh.scale.prod()) ** (1 / mesh.dimension))


def _error_shares(measured: Array, allowance: Callable[[Array], Array]) -> Array:
    """The share of the whole allowance that each piece's errors take."""
    allowed = allowance(measured[VALUE].sum(axis=1))
    return np.asarray(1 / np.maximum(allowed, UNDERFLOW) @ measured[ERROR])


class _Subdivision:
    """The pieces into which the cells have been bisected so far.

    They are kept whole, and so well shaped. Each is cut along jumps only to measure it.

    Attributes
    ----------
    measured
        What `measure` gives for each piece.
    fractions
        Where each edge of each piece is cut, or NaN.
    is_cut
        Whether each piece has been searched for jumps.
    points
        How many have been sampled.
    """

    def __init__(
        self,
        mesh: Mesh,
        degree: int,
        integrand: Integrand,
        breaks: Coefficient | None,
        edge_probes: int,
        whole: Array,
    ) -> None:
        self.mesh = mesh
        self.degree = degree
        self.integrand = integrand
        self.breaks = breaks
        self.edge_probes = edge_probes
        self.widths = _mean_widths(mesh)
        self.pieces = Pieces.whole(mesh.dimension, np.arange(mesh.size))
        self.measured = whole
        self.fractions = np.full((len(local_edges(mesh.dimension)), mesh.size), np.nan)
        self.is_cut = np.zeros(mesh.size, bool)
        self.points = 0
        self.unreliable = False

    def adopt(self, fitted: Fitted) -> None:
        """Replace the cells that hid a feature by their parts in the fitted mesh."""
        hid = (np.bincount(fitted.parents)[fitted.parents] > 1) | fitted.unresolved
        parts = as_pieces(self.mesh, fitted.mesh.part(hid), fitted.parents[hid])
        self._replace(np.unique(parts.cells), parts, fitted.unresolved[hid])

    def run(self, allowance: Callable[[Array], Array], limit: float) -> Integrals:
        """Divide the pieces with most error, by Dörfler's marking."""
        totals: list[float] = []
        while True:
            shares = _error_shares(self.measured, allowance)
            totals.append(shares.sum())
            # Noise, which no division cures, soon shows in the work. A spike takes many
            # rounds but little work.
            stalled = (
                len(totals) > STALLED_ROUNDS + 1
                and totals[-1] > STALLED_SHARE * totals[-1 - STALLED_ROUNDS]
            )
            most_points = STALLED_POINTS if stalled else limit
            spent = self.points > most_points or len(totals) > MOST_ROUNDS
            if totals[-1] <= 1 or spent or self.unreliable:
                return self._result(shares)
            order = np.argsort(shares, kind="stable")
            harmless = shares[order].cumsum() <= max(0.5, 0.05 * totals[-1])
            self._divide(order[~harmless][-MOST_DIVIDED:])

    def _divide(self, chosen: Array) -> None:
        """Look for jumps in these pieces or, if that has been done, in their halves."""
        old = self.pieces[chosen]
        ends = as_simplices(self.mesh, old).edges().corners
        lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=0)
        lengths = lengths.reshape(-1, len(chosen))
        divisible = lengths > SHORTEST * self.mesh.rounding
        halved = long_edges(lengths) & divisible & self.is_cut[chosen]
        new = cut_pieces(old, np.where(halved, 0.5, np.nan), lengths)[0]
        self._replace(chosen, new, np.zeros(len(new.cells), bool))
        report(f"checking the integrals on {len(self.is_cut):,} pieces")

    def _replace(self, old: Array, new: Pieces, unresolved: Array) -> None:
        """Put new pieces in the place of some old ones, each cut along its jumps."""
        count = len(new.cells)
        fractions = np.full((len(self.fractions), count), np.nan)
        if self.breaks:
            simplices = as_simplices(self.mesh, new)
            fractions = edge_crossings(self.breaks, simplices, kinks=True)
        parts, parents = cut_pieces(new, fractions)
        sizes = np.ptp(new.corners, axis=1).max(axis=0)
        measured = self._measure(parts, sizes[parents])
        # The last term is an energy, which is 0 only where no flux passes.
        self.unreliable |= bool(measured[VALUE, -1, unresolved[parents]].any())
        summed = np.add.reduceat(measured, parents.searchsorted(range(count)), axis=2)

        kept = np.ones(len(self.is_cut), bool)
        kept[old] = False
        self.pieces = Pieces.join([self.pieces[kept], new])
        self.measured = np.dstack([self.measured[:, :, kept], summed])
        self.fractions = np.hstack([self.fractions[:, kept], fractions])
        self.is_cut = np.append(self.is_cut[kept], np.ones(count, bool))

    def _measure(self, parts: Pieces, sizes: Array) -> Array:
        """What `measure` gives for parts `sizes` times as wide as their cells."""
        p = self.mesh.dimension
        # On a smooth integrand a higher degree does more than halving, as long as there
        # is a compact rule.
        higher = max(self.degree, min(self.degree + 4, COMPACT_RULES[p] - 1))
        small = (sizes * self.degree < 1) & (len(sizes) > MANY_PIECES)
        degrees = np.where(small, min(self.degree, SMALL_DEGREE), higher)
        widths = (2 * sizes).clip(max=1) * self.widths[parts.cells]
        steps = lattice_steps(p, widths, self.degree)

        kinds, kind = distinct_columns(np.array([degrees, steps]))
        measured = np.empty((*self.measured.shape[:2], len(sizes)))
        for index, (degree, count) in enumerate(kinds.T.tolist()):
            rule = rule_pair(p, degree, count, True, self.edge_probes)
            chosen = kind == index
            found = batches(self.mesh, rule, parts[chosen])
            measured[:, :, chosen] = np.dstack(
                [measure(samples, self.integrand) for samples in found]
            )
            self.points += int(chosen.sum()) * len(rule.weights)
        return measured

    def _result(self, shares: Array) -> Integrals:
        cells = self.pieces.cells
        divided = self.pieces[self.is_cut]
        worst = as_simplices(
            self.mesh, self.pieces[shares.argmax(axis=0, keepdims=True)]
        )
        centre = worst.centres
        stuck = shares.max() >= 0.1 and worst.finest[0] >= 1 / (4 * SHORTEST)
        return Integrals(
            values=self.measured[VALUE].sum(axis=1),
            errors=self.measured[ERROR].sum(axis=1),
            pieces=cut_pieces(divided, self.fractions[:, self.is_cut])[0],
            jumps=np.unique(cells[np.isfinite(self.fractions).any(axis=0)]),
            unsettled=centre[:, [stuck]],
            unreliable=self.unreliable,
        )
