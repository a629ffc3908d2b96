"""The best curve for one target. Any polyline inside Θ is a model with one parameter, so its bound is valid."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from femprior.arrays import Array
from femprior.bounds.direction import information_along
from femprior.bounds.setting import Setting
from femprior.distributions import Curve
from femprior.domains import interval
from femprior.domains.domain import MAX_MESHED
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges
from femprior.fem.element import quadrature
from femprior.fem.function import Function
from femprior.fem.samples import Samples
from femprior.problem import Problem
from femprior.progress import report
from femprior.worst_case.tighten.boundary import Fence
from femprior.worst_case.tighten.bracket import Bracket, bracket
from femprior.worst_case.tighten.reshape import reshaped

SEGMENTS = (12, 24, 24, 48, 48, 96, 96, 192, 192)  # of the polyline, round by round
EMPTY = 1e-5  # the ends of a curve are dropped where the flux is below this share of its peak
LEVEL = 1e-7  # a change in the target below this share of its range is none
SAMPLES = 9  # per cell, in the curve that is returned
TAILS = 0.05  # a route through a mesh prior joins its two tails of this mass


@dataclass(frozen=True, eq=False)
class Polyline:
    """Nodes (p, m) at the ascending values s (m,) of the curve's parameter, from 0 to 1."""

    problem: Problem
    nodes: Array
    s: Array

    def __call__(self, s: Array) -> Array:
        return np.array([np.interp(s, self.s, row) for row in self.nodes])

    def fisher(self, s: Array) -> Array:
        segment = np.searchsorted(self.s[1:-1], s, side="right")
        tangents = (np.diff(self.nodes) / np.diff(self.s)).take(segment, axis=1)
        with np.errstate(invalid="ignore"):
            return information_along(self.problem.information(self(s), strict=False), tangents[None]).clip(0)

    def target(self, s: Array) -> Array:
        return self.problem.target_values(self(s))[0]


@dataclass(frozen=True, eq=False)
class Path:
    """A polyline, the best prior and flux on it, and the relative gain that more work might bring."""

    line: Polyline
    best: Bracket
    error: float

    def curve(self) -> Curve:
        problem, psi, layer = self.line.problem, self.best.psi, self.best.layer
        # Samples stay just inside their cells, since ψ may jump from one to the next.
        inside = np.linspace(1e-3, 1 - 1e-3, SAMPLES)[None]
        s, density = psi.mesh.at(inside)[0].ravel(), psi.at(inside).ravel() ** 2
        ascending, masses, first = s.argsort(), cell_masses(psi) * layer, psi.mesh.at(inside)[0, :, 0] < 0.5
        s = s[ascending]
        outline = problem.domain.mesh if problem.dimension <= MAX_MESHED else None
        ends = float(masses[first].sum()), float(masses[~first].sum())
        potential = problem.n * self.line.fisher(s)
        return Curve(
            self.line(s), s, density[ascending], potential, psi, outline, problem.domain.bounds, ends, layer
        )

    def resampled(self, segments: int) -> tuple[Array, Array]:
        """Evenly spaced nodes on the stretch that carries the flux, and the flux there."""
        mesh = self.best.psi.mesh
        flux = Function(mesh, self.best.flux.order, self.best.flux.nodal[0, 1].T)
        size = np.abs(flux.values).max(axis=1)
        held = mesh.vertices[0, mesh.cells[:, ~self.best.layer & (size > EMPTY * size.max())]]
        s = np.linspace(held.min(), held.max(), segments + 1)
        return self.line(s), flux(s[None])


def best_path(setting: Setting, start: Array, tol: float) -> Path | None:
    """The best polyline near the one through these points of Θ; None if the target does not change along it."""
    problem, fence = setting.problem, Fence(setting.problem.domain)
    along = fence.distances(start)
    even = Polyline(problem, start, along)(np.linspace(0, along[-1], SEGMENTS[1] + 1))
    best = _on_polyline(setting, fence, fence(even), tol)
    if best is None:
        return None
    gains = [np.inf]
    for done, segments in enumerate(SEGMENTS):
        report("reshaping the curve", done=done, total=len(SEGMENTS))
        nodes, flux = best.resampled(segments)
        nodes = _prolonged(problem, reshaped(problem, fence, fence(nodes), flux, tol))
        trial = _on_polyline(setting, fence, fence(nodes), tol)
        gains.append(0 if trial is None else max(trial.best.bound / best.best.bound - 1, 0))
        best = trial if trial is not None and gains[-1] else best
        if done >= 2 and sum(gains[-2:]) < tol / 2:
            break
    return Path(best.line, best.best, best.error + sum(gains[-2:]))


def route(problem: Problem, found: Bracket) -> Array:
    """Points (p, m) on the edges of a mesh that follow its flux, from the prior's low tail to its high one."""
    mesh = found.psi.mesh
    samples = Samples(mesh, quadrature(mesh.dimension, 1), slice(None))
    widths, masses = np.ptp(problem.domain.bounds, axis=0)[:, None], cell_masses(found.psi)
    edges, targets = Edges(mesh), problem.target_values(samples.points, samples.roots)[0]
    strength = np.zeros(len(edges.lengths))
    np.maximum.at(
        strength, edges.of_cell.T, np.linalg.norm(found.flux(samples)[1][0, :, 0] / widths, axis=0)[:, None]
    )
    costs = edges.lengths / (strength / strength.max() + EMPTY)
    graph = sparse.csr_array((costs, tuple(edges.ends)), (mesh.points.shape[1],) * 2)
    ranked = targets.argsort()
    low, high = (cells[masses[cells].cumsum() - masses[cells] < TAILS] for cells in (ranked, ranked[::-1]))
    vertices = [mesh.cells[0, low[masses[low].argmax()]]]
    distances, previous = dijkstra(graph, directed=False, indices=vertices[0], return_predecessors=True)
    last = high[(masses[high] / (distances[mesh.cells[0, high]] + EMPTY)).argmax()]
    vertices = [mesh.cells[0, last]]
    while previous[vertices[-1]] >= 0:
        vertices.append(previous[vertices[-1]])
    return mesh.vertices[:, vertices[::-1]]


def cell_masses(psi: Function) -> Array:
    """∫ψ² on each cell."""
    rule = quadrature(psi.mesh.dimension, 2 * psi.order + 1)
    return (psi.at(rule.points) ** 2 * psi.mesh.geometry(rule.points)[1]) @ rule.weights


def _rising(problem: Problem, nodes: Array) -> Array:
    """The part of a polyline from its least target to its greatest: going beyond these gains nothing."""
    targets = problem.target_values(nodes)[0]
    if targets.argmin() > targets.argmax():
        nodes, targets = nodes[:, ::-1], targets[::-1]
    level = LEVEL * np.ptp(targets)
    stop = (targets >= targets.max() - level).argmax() + 1
    return nodes[:, np.flatnonzero(targets[:stop] <= targets[:stop].min() + level)[-1] : stop]


def _prolonged(problem: Problem, nodes: Array) -> Array:
    """The polyline with both ends carried straight on while they stay in Θ: a faint flux hardly pulls at them."""
    ends = [
        nodes[:, [end]] + (nodes[:, [end]] - nodes[:, [inner]]) * np.arange(1, 2 + len(nodes.T) // 8)
        for end, inner in ((0, 1), (-1, -2))
    ]
    before, after = (end[:, np.logical_and.accumulate(problem.domain.contains(end))] for end in ends)
    return np.hstack([before[:, ::-1], nodes, after])


def _on_polyline(setting: Setting, fence: Fence, nodes: Array, tol: float) -> Path | None:
    """The best prior on the polyline through these nodes, once it is led around what is not Θ."""
    along = fence.distances(nodes)
    nodes = _rising(
        setting.problem, fence.around(nodes[:, np.diff(along, prepend=-np.inf) > EMPTY * along[-1]])
    )
    if nodes.shape[1] < 2:
        return None
    along = fence.distances(nodes)
    distinct = np.diff(along, prepend=-np.inf) > 1e-12 * along[-1]
    line = Polyline(setting.problem, nodes[:, distinct], along[distinct] / along[distinct][-1])
    problem = Problem(interval(0, 1), line.fisher, n=setting.problem.n, target=line.target)
    count = np.arange(len(line.s))
    mesh = Mesh.from_cells(line.s[None], np.array([count[:-1], count[1:]]))
    found = bracket(Setting(problem, setting.centre), mesh, tol / 2)
    return Path(line, found, found.ceiling.value / found.bound - 1) if found.bound > 0 else None
