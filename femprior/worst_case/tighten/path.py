"""The best curve for one target. Any polyline in Θ is a model with one parameter, so its bound is valid."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from femprior.arrays import TINY, Array
from femprior.bounds.direction import Direction
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.certificate.curves import submodel
from femprior.distributions import Curve
from femprior.domains.domain import MAX_MESHED
from femprior.domains.mesh import inset
from femprior.domains.paths import Paths
from femprior.domains.refine import Edges
from femprior.fem.element import quadrature
from femprior.fem.function import Function
from femprior.fem.maximise import CellPoints, cell_maxima
from femprior.fem.samples import Samples
from femprior.problem import Problem
from femprior.progress import report
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.tighten.boundary import Fence
from femprior.worst_case.tighten.bracket import Bracket, bracket
from femprior.worst_case.tighten.ceiling import survey
from femprior.worst_case.tighten.plain import cramer_rao
from femprior.worst_case.tighten.reshape import reshaped

SEGMENTS = (12, 24, 24, 48, 48, 96, 96, 192, 192)  # of the polyline, round by round
EMPTY = 1e-5  # the ends of a curve are dropped where the flux is below this share of its peak
LEVEL = 1e-7  # a change in the target below this share of its range is none
ONWARD = (
    0.15  # the share of its length by which a curve may grow at each end in a round
)
SAMPLES = 17  # per cell, in the curve that is returned
BESIDE = 0.1  # in widths of Θ: a route through a mesh that keeps this near to a curve is the same one
REACH = 2  # standard errors each way, of a first segment: a longer one may not fit a narrow place
INWARD = np.geomspace(
    1e-6, 1, 21
)  # shares of the way from a cell's boundary to its middle
TAILS = 0.05  # a route through a mesh prior joins its two tails of this mass


@dataclass(frozen=True, eq=False)
class Path:
    """A polyline for 0 ≤ s ≤ 1, the best prior and flux on it, and the gain that more work might bring."""

    flow: Flow
    line: Paths
    best: Bracket
    error: float

    def curve(self) -> Curve:
        flow, psi, layer = self.flow, self.best.psi, self.best.layer
        domain = flow.problem.domain
        # ψ jumps at the skin, so samples keep just inside their cells: less far than the skin is thick.
        inside = (
            1
            - (1 - self.best.plan.outer_thickness / 1000)
            * np.cos(np.linspace(0, np.pi, SAMPLES)[None])
        ) / 2
        s, ascending = np.unique(psi.mesh.at(inside), return_index=True)
        masses, first = self.best.masses * layer, psi.mesh.at(inside)[0, :, 0] < 0.5
        points, tangents = self.line.at(s)
        return Curve(
            points=flow.region.clipped(points),
            s=s,
            density=psi.at(inside).ravel()[ascending] ** 2,
            potential=flow.problem.n * flow.information(points, tangents),
            psi=psi,
            outline=domain.mesh if domain.dimension <= MAX_MESHED else None,
            bounds=domain.bounds,
            end_masses=(float(masses[first].sum()), float(masses[~first].sum())),
            layer=layer,
        )

    def follows(self, points: Array) -> bool:
        """Whether all these points (p, m) lie beside the polyline."""
        widths = np.ptp(self.flow.problem.domain.bounds, axis=0)
        own = self.line.at(np.linspace(0, 1, SEGMENTS[-1]))[0]
        return bool(KDTree(own.T / widths).query(points.T / widths)[0].max() < BESIDE)

    def resampled(self, segments: int) -> tuple[Array, Array]:
        """Evenly spaced nodes on the stretch that carries the flux, and the flux there."""
        mesh = self.best.psi.mesh
        flux = Function(mesh, self.best.flux.order, self.best.flux.nodal[0, 1].T)
        size = np.abs(flux.values).max(axis=1)
        held = mesh.vertices[
            0, mesh.cells[:, ~self.best.layer & (size > EMPTY * size.max())]
        ]
        s = np.linspace(held.min(), held.max(), segments + 1)
        return self.line.at(s)[0], flux(s[None])


def best_path(setting: FluxForm, start: Array, tol: float) -> Path | None:
    """The best polyline near the one through these points of Θ; None if the target is constant on it."""
    problem, fence = setting.problem, Fence(setting.problem.domain)
    along, solve = (
        fence.distances(start),
        partial(_on_polyline, setting, Flow(Direction(problem)), fence, tol),
    )
    best = solve(
        np.array(
            [
                np.interp(np.linspace(0, along[-1], SEGMENTS[1] + 1), along, row)
                for row in start
            ]
        )
    )
    if best is None:
        return None
    gains = [np.inf]
    for done, segments in enumerate(SEGMENTS):
        report("reshaping the curve", done=done, total=len(SEGMENTS))
        nodes, flux = best.resampled(segments)
        trial = solve(
            _prolonged(problem, reshaped(problem, fence, fence(nodes), flux, tol))
        )
        gains.append(
            0 if trial is None else max(trial.best.bound / best.best.bound - 1, 0)
        )
        best = trial if trial is not None and gains[-1] else best
        if done >= 2 and sum(gains[-2:]) < tol / 2:
            break
    return Path(best.flow, best.line, best.best, best.error + sum(gains[-2:]))


def route(problem: Problem, found: Bracket) -> Array:
    """Vertices (p, m) of a mesh that follow its flux, from the prior's low tail to its high one."""
    mesh = found.psi.mesh
    samples = Samples(mesh, quadrature(mesh.dimension, 1), slice(None))
    widths, masses = np.ptp(problem.domain.bounds, axis=0)[:, None], found.masses
    edges, targets = (
        Edges(mesh),
        problem.target_values(samples.points, samples.roots)[0],
    )
    strength = np.zeros(len(edges.lengths))
    np.maximum.at(
        strength,
        edges.of_cell.T,
        np.linalg.norm(found.flux(samples)[1][0, :, 0] / widths, axis=0)[:, None],
    )
    costs = edges.lengths / (strength / strength.max() + EMPTY)
    graph = sparse.csr_array((costs, tuple(edges.ends)), (mesh.points.shape[1],) * 2)
    ranked = targets.argsort()
    low, high = (
        cells[masses[cells].cumsum() - masses[cells] < TAILS]
        for cells in (ranked, ranked[::-1])
    )
    vertices = [mesh.cells[0, low[masses[low].argmax()]]]
    distances, previous = dijkstra(
        graph, directed=False, indices=vertices[0], return_predecessors=True
    )
    last = high[(masses[high] / (distances[mesh.cells[0, high]] + EMPTY)).argmax()]
    vertices = [mesh.cells[0, last]]
    while previous[vertices[-1]] >= 0:
        vertices.append(previous[vertices[-1]])
    return mesh.vertices[:, vertices[::-1]]


def crossing(problem: Problem) -> Array:
    """The ends (p, 2) of a short segment in the hardest direction, where the Cramér-Rao bound is largest."""
    mesh = problem.domain.mesh
    tops, places = cell_maxima(partial(cramer_rao, problem), survey(mesh, 2))
    cell = tops.argmax(axis=0, keepdims=True)
    # The top is often on the boundary, so the segment is moved toward the middle of its cell until it fits.
    top = places[:, :, cell]
    centres = CellPoints(mesh, cell, inset(top, INWARD[:, None])).theta[:, :, 0]
    for centre in centres.T[:, :, None]:
        slope = problem.target_gradients(centre)[0, :, 0]
        information = problem.n * np.nan_to_num(
            problem.fisher(*centre[:, 0]), posinf=0, neginf=0
        )
        v = np.linalg.lstsq(
            information + np.diag(np.ptp(problem.domain.bounds, axis=0) ** -2), slope
        )[0]
        ends = centre + np.outer(v / np.sqrt(slope @ v + TINY), [-REACH, REACH])
        if problem.domain.contains(ends).all():
            break
    return Fence(problem.domain)(ends)


def _rising(problem: Problem, nodes: Array) -> Array:
    """The part of a polyline from its least target to its greatest: going beyond these gains nothing."""
    targets = problem.target_values(nodes)[0]
    if targets.argmin() > targets.argmax():
        nodes, targets = nodes[:, ::-1], targets[::-1]
    level = LEVEL * np.ptp(targets)
    stop = (targets >= targets.max() - level).argmax() + 1
    return nodes[
        :, np.flatnonzero(targets[:stop] <= targets[:stop].min() + level)[-1] : stop
    ]


def _prolonged(problem: Problem, nodes: Array) -> Array:
    """The polyline with its ends carried straight on, up to the boundary: a faint flux hardly pulls at them.

    The last node may lie just outside Θ.
    """
    ends = []
    for end, inner in (nodes[:, :2].T, nodes[:, :-3:-1].T):
        ray = end[:, None] + np.outer(
            end - inner, np.linspace(0, ONWARD * nodes.shape[1], 65)[1:]
        )
        inside = problem.domain.contains(ray)
        ends.append(ray[:, [-1 if inside.all() else inside.argmin()]])
    return np.hstack([ends[0], nodes, ends[1]])


def _on_polyline(
    setting: FluxForm, flow: Flow, fence: Fence, tol: float, nodes: Array
) -> Path | None:
    """The best prior on the polyline through these nodes, once it is led around what is not Θ."""
    nodes = _rising(setting.problem, fence.around(_spaced(fence, fence(nodes), EMPTY)))
    nodes = _spaced(fence, nodes, LEVEL**2)
    if (
        nodes.shape[1] < 2
        or not flow.region.holds_segments(nodes[:, :-1], nodes[:, 1:]).all()
    ):
        return None
    along = fence.distances(nodes)
    line = submodel(flow.problem, Paths.polyline(along / along[-1], nodes))
    found = bracket(FluxForm(line, setting.centre), line.resolved_mesh, tol / 2)
    return (
        Path(flow, line.path, found, max(found.ceiling.value / found.bound - 1, 0))
        if found.bound > 0
        else None
    )


def _spaced(fence: Fence, nodes: Array, least: float) -> Array:
    """The nodes that are more than this share of the polyline's length beyond the one before."""
    along = fence.distances(nodes)
    return nodes[:, np.diff(along, prepend=-np.inf) > least * along[-1]]
