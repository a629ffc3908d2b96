"""The best polyline for one target.

Any polyline in Θ is a model with one parameter, so its bound is valid. The search
alternates between the best flux on a polyline and the best nodes for that flux.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from femprior.arrays import Array
from femprior.bounds.direction import Direction
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.certificate.curves import submodel
from femprior.distributions import Curve
from femprior.domains.paths import Paths
from femprior.domains.region import Region
from femprior.fem.function import Function
from femprior.problem import Problem
from femprior.progress import report
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.lifting import curve_prior
from femprior.worst_case.tighten.bracket import PrimalDual, bracket
from femprior.worst_case.tighten.detour import arc_lengths, with_detours
from femprior.worst_case.tighten.reshape import reshaped

SEGMENTS = (12, 24, 24, 48, 48, 96, 96, 192, 192)  # of the polyline, round by round
# Flux below this share of its peak, or a segment below this share of the length, is
# dropped.
NEGLIGIBLE = 1e-5
GROWTH = 0.15  # the share of its length by which each end may grow in a round
NEARBY = 0.1  # in widths of Θ: a start this near to a polyline would lead to it again


@dataclass(frozen=True, eq=False)
class PolylineSolution:
    """A polyline for 0 ≤ s ≤ 1, with the best prior and flux on it."""

    flow: Flow
    path: Paths
    solution: PrimalDual
    error: float  # the relative gain that more work might bring

    @property
    def bound(self) -> float:
        return self.solution.bound

    def prior(self) -> Curve:
        """The prior, as a result shows it."""
        solution = self.solution
        psi = solution.primal.psi
        # ψ jumps at the outer layer, so Chebyshev points are moved just into each cell.
        inside = 1 - solution.discretisation.outer_thickness / 1000
        reference = (1 - inside * np.cos(np.linspace(0, np.pi, 17)[None])) / 2
        points = psi.mesh.at(reference)[0]
        s, ascending = np.unique(points, return_index=True)
        density = psi.at(reference).ravel()[ascending] ** 2
        masses = solution.masses * solution.outer_layer
        first_half = points[:, 0] < 0.5
        return replace(
            curve_prior(self.flow, self.path, psi, s, density),
            end_masses=(
                float(masses[first_half].sum()),
                float(masses[~first_half].sum()),
            ),
            layer=solution.outer_layer,
        )

    def passes_near(self, points: Array) -> bool:
        """Whether all these points (p, m) are near the polyline."""
        width = self.flow.region.width
        own = self.path.at(np.linspace(0, 1, SEGMENTS[-1]))[0]
        distances = KDTree((own / width).T).query((points / width).T)[0]
        return bool(distances.max() < NEARBY)

    def resampled(self, segments: int) -> tuple[Array, Array]:
        """Evenly spaced nodes on the part that carries flux, and the flux there."""
        primal = self.solution.primal
        mesh = primal.psi.mesh
        flux = Function(mesh, primal.flux.order, primal.flux.nodal[0, 1].T)
        size = np.abs(flux.values).max(axis=1)
        carrying = (size > NEGLIGIBLE * size.max()) & ~self.solution.outer_layer
        vertices = mesh.vertices[0, mesh.cells[:, carrying]]
        s = np.linspace(vertices.min(), vertices.max(), segments + 1)
        return self.path.at(s)[0], flux(s[None])


def best_polyline(form: FluxForm, start: Array, tol: float) -> PolylineSolution | None:
    """The best polyline near that through points (p, m); None if it gives no bound."""
    flow = Flow(Direction(form.problem))
    lengths = arc_lengths(flow.region, start)
    even = np.linspace(0, lengths[-1], SEGMENTS[1] + 1)
    nodes = np.array([np.interp(even, lengths, row) for row in start])
    best = _solve_on(form, flow, nodes, tol)
    if best is None:
        return None
    gains: list[float] = []
    for done, segments in enumerate(SEGMENTS):
        report("reshaping the curve", done=done, total=len(SEGMENTS))
        nodes, flux = best.resampled(segments)
        nodes = reshaped(flow, flow.boundary.project(nodes), flux, tol)
        trial = _solve_on(form, flow, _extended(flow.region, nodes), tol)
        gains.append(0)
        if trial is not None and trial.bound > best.bound:
            gains[-1] = trial.bound / best.bound - 1
            best = trial
        if done >= 2 and sum(gains[-2:]) < tol / 2:
            break
    return replace(best, error=best.error + sum(gains[-2:]))


def _solve_on(
    form: FluxForm, flow: Flow, nodes: Array, tol: float
) -> PolylineSolution | None:
    """The best prior on the polyline through these nodes, once that is kept in Θ."""
    region = flow.region
    nodes = _thinned(region, flow.boundary.project(nodes), NEGLIGIBLE)
    nodes = _rising_part(flow.problem, with_detours(flow.boundary, nodes))
    nodes = _thinned(region, nodes, 1e-14)  # so that s ascends despite rounding
    if nodes.shape[1] < 2:
        return None
    if not region.holds_segments(nodes[:, :-1], nodes[:, 1:]).all():
        return None
    lengths = arc_lengths(region, nodes)
    line = submodel(flow.problem, Paths.polyline(lengths / lengths[-1], nodes))
    solution = bracket(FluxForm(line, form.centre), line.resolved_mesh, tol / 2)
    if not solution.bound > 0:
        return None
    error = max(solution.dual.value / solution.bound - 1, 0)
    return PolylineSolution(flow, line.path, solution, error)


def _thinned(region: Region, nodes: Array, least: float) -> Array:
    """Without the nodes that add less than this share to the polyline's length."""
    lengths = arc_lengths(region, nodes)
    return nodes[:, np.diff(lengths, prepend=-np.inf) > least * lengths[-1]]


def _rising_part(problem: Problem, nodes: Array) -> Array:
    """The part from the least target to the greatest. The rest would gain nothing."""
    targets = problem.target_values(nodes)[0]
    if targets.argmin() > targets.argmax():
        nodes = nodes[:, ::-1]
        targets = targets[::-1]
    tie = 1e-7 * np.ptp(targets)
    stop = np.flatnonzero(targets >= targets.max() - tie)[0] + 1
    start = np.flatnonzero(targets[:stop] <= targets[:stop].min() + tie)[-1]
    return nodes[:, start:stop]


def _extended(region: Region, nodes: Array) -> Array:
    """The polyline with its ends carried straight on, at most just past the boundary.

    The flux is faint at the ends, so reshaping alone would hardly move them.
    """
    steps = np.linspace(0, GROWTH * nodes.shape[1], 65)[1:]

    def beyond(end: Array, inner: Array) -> Array:
        ray = end[:, None] + np.outer(end - inner, steps)
        inside = region.contains(ray)
        return ray[:, -1 if inside.all() else inside.argmin()]

    first = beyond(nodes[:, 0], nodes[:, 1])
    last = beyond(nodes[:, -1], nodes[:, -2])
    return np.column_stack([first, nodes, last])
