"""The best bound on a mesh, from below by fluxes and from above by a ceiling.

For given fluxes σ the best prior is π ∝ s, and then B = N² / (∫s)². So the best σ has the least sum of norms.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.moments import TINY, Moments, moments
from femprior.bounds.setting import Setting
from femprior.domains.mesh import Mesh, barycentric
from femprior.fem.climb import Points
from femprior.fem.cone import least_sum
from femprior.fem.element import Rule, lagrange, lattice, quadrature
from femprior.fem.estimate import Estimate
from femprior.fem.flux import Flux, FluxSpace
from femprior.fem.function import Function
from femprior.fem.rows import Rows
from femprior.fem.samples import Samples
from femprior.fem.space import Space
from femprior.fem.walls import on_boundary
from femprior.worst_case.tighten.ceiling import Ceiling, lowest_ceiling
from femprior.worst_case.tighten.plan import Plan

FINEST = 2e-8  # tol: the skin would be lost in rounding below this
LEAST_LEVEL = 0.3  # times tol: the prior stays above this share of its largest value in each cell
RIM = 0.02  # the weight of the points that hold ψ near a cell's boundary, and their distance from it
NEWTON_STEPS = 30  # for ψ; 4 to 8 are usual
MET = Estimate(np.zeros(1), np.ones(1))  # of a pass that meets the tolerance


@dataclass(frozen=True, eq=False)
class Bracket:
    """An actual prior ψ² and fluxes, their bound, and the ceiling."""

    plan: Plan
    psi: Function
    flux: Flux
    moments: Moments
    unknowns: int
    ceiling: Ceiling
    estimate: Estimate = MET
    jumps = np.empty(0, int)  # for the adaptive loop; the plan finds them itself

    @property
    def bound(self) -> float:
        return self.moments.bound

    @property
    def score(self) -> float:
        return self.bound

    @property
    def layer(self) -> Array:
        """The mask of the cells in the skin."""
        return np.asarray(on_boundary(self.psi.mesh)[self.psi.mesh.cells].any(axis=0))

    @cached_property
    def masses(self) -> Array:
        """∫ψ² on each cell."""
        rule = quadrature(self.psi.mesh.dimension, 2 * self.psi.order + 1)
        return (self.psi.at(rule.points) ** 2 * self.psi.mesh.geometry(rule.points)[1]) @ rule.weights

    @property
    def boundary_mass(self) -> float:
        return float(self.masses[self.layer].sum())


def bracket(setting: Setting, mesh: Mesh, tol: float, known: float = 0, effort: float = 1) -> Bracket:
    """Refine until the ceiling is within tol of the bound, or of a bound that is `known` already."""
    tol = max(tol, FINEST)
    ceilings: list[Ceiling] = []
    best = Plan.first(setting, mesh, tol, effort).run(partial(_solve, setting, tol, known, ceilings))[0]
    return replace(best, ceiling=min(ceilings, key=lambda ceiling: ceiling.value))


def _solve(setting: Setting, tol: float, known: float, ceilings: list[Ceiling], plan: Plan) -> Bracket:
    mesh, order = plan.mesh, plan.order
    space, degree = FluxSpace(mesh, order), 2 * order + (5 if mesh.dimension == 1 else 1)
    samples = Samples(mesh, quadrature(mesh.dimension, degree), slice(None))
    rows = Rows(space, setting.operator(samples, samples.weights), space.table(samples))
    load = setting.load(rows, samples, 1)
    x = least_sum(rows, load, samples.rule.weights, tol / 10)
    psi = _root(setting, space.field(rows.original(x)), mesh, tol)
    # ψ² is not quite s, so the fluxes are made the best ones for it.
    x = rows.least_squares(load, 1 / (samples.weights * samples.value(order, psi.values.T) ** 2).T)
    flux = space.field(rows.original(x))
    found = moments(setting, mesh, degree + 2, partial(_fields, flux, psi), tol / 20, rough=False)
    psi = replace(psi, values=psi.values / np.sqrt(found.mass))
    means = Space(plan.graded[0], plan.means_order, dirichlet=False)
    enough = max(found.bound, known) * (1 + tol)
    if not any(ceiling.value <= enough for ceiling in ceilings):
        ceilings.append(lowest_ceiling(setting.problem, means, setting.centre, tol / 3, enough))
    result = Bracket(plan, psi, flux, found, x.size, ceilings[-1])
    if (top := min(ceiling.value for ceiling in ceilings)) <= enough:
        return result
    gap = top / max(result.bound, known, TINY) - 1
    shares = _blame(setting, result, degree + 2, gap)
    return replace(result, estimate=Estimate(min(gap, 1e9) / tol * shares, np.ones(len(shares))))


def _norm(setting: Setting, flux: Flux, samples: Samples) -> Array:
    """s (q, c)."""
    (divergence, field), information = flux(samples), setting.information(samples)
    if information.ndim == 2:
        potential = information * (field**2).sum(axis=(0, 1))
    else:
        potential = np.einsum("abqc,kaqc,kbqc->qc", information, field, field)
    return np.sqrt(potential.clip(0) + (divergence**2).sum(axis=0))


def _root(setting: Setting, flux: Flux, mesh: Mesh, tol: float) -> Function:
    """ψ ≈ √s: on each cell the positive polynomial with the least ∫ ψ² + s²/ψ², by Newton's method."""
    order, rule = flux.order, _rimmed(mesh.dimension, flux.order)
    s, table = _norm(setting, flux, Samples(mesh, rule, slice(None))).T, rule.table(order)[0]
    size = s.max(axis=1, keepdims=True) + 1e-60 * s.max()
    squares, pairs = (s / size) ** 2 + (LEAST_LEVEL * tol) ** 2, table[:, :, None] * table[:, None]
    nodal = np.average(squares, 1, rule.weights)[:, None] ** 0.25 * np.ones(table.shape[1])
    for _ in range(NEWTON_STEPS):
        psi = nodal @ table.T
        ratio = squares / (psi * psi) ** 2
        slope = ((1 - ratio) * psi * rule.weights) @ table
        step = np.linalg.solve(np.tensordot((1 + 3 * ratio) * rule.weights, pairs, 1), slope[..., None])[
            ..., 0
        ]
        nodal -= step / (2 * (step @ table.T / psi).max(axis=1, keepdims=True)).clip(1)
        if (step * slope).sum(axis=1).max() < tol / 100 * rule.weights.sum():
            break
    # Between the points, ψ is kept from 0, where it would block the flux.
    lowest = (nodal @ lagrange(mesh.dimension, order).values(lattice(mesh.dimension, 4 * order)).T).min(
        axis=1
    )
    return Function(
        mesh, order, (nodal + (np.sqrt(LEAST_LEVEL * tol) / 2 - lowest).clip(0)[:, None]) * np.sqrt(size)
    )


@cache
def _rimmed(dimension: int, order: int) -> Rule:
    """A fine rule, with some light points near the cell's boundary, where a polynomial would swing freely."""
    (points, weights), rim = quadrature(dimension, 2 * order + 4), lagrange(dimension, 2 * order + 1).nodes
    light = np.full(rim.shape[1], RIM * weights.sum() / rim.shape[1])
    return Rule(np.hstack([points, rim + RIM / order * (points[:, :1] - rim)]), np.append(weights, light))


def _fields(flux: Flux, psi: Function, samples: Samples) -> tuple[Array, Array, Array]:
    root, (divergence, field) = samples.value(psi.order, psi.values.T), flux(samples)
    return root, divergence / root, field / root


def _blame(setting: Setting, found: Bracket, degree: int, gap: float) -> Array:
    """Each graded cell's share in the gap between the bound and the ceiling.

    With t² the largest r at the sample points, t·s − Σ (σ·∇c + b div σ) is nowhere negative and integrates
    to t∫s − N. To that come the misfit of the prior, and the places where r passes t² between the points.
    """
    (mesh, parents), graded, ceiling = found.plan.skinned, found.plan.graded[0], found.ceiling
    rule = quadrature(mesh.dimension, degree)
    samples = Samples(mesh, rule, slice(None))
    s, (divergence, field) = _norm(setting, found.flux, samples), found.flux(samples)
    total = (s * samples.weights).sum()
    bias, slope = ceiling.means.parts(_in_parents(mesh, rule, graded, parents))
    slack = s - ((field * slope).sum(axis=(0, 1)) + (bias * divergence).sum(axis=0)) / np.sqrt(ceiling.level)
    density = samples.value(found.psi.order, found.psi.values.T) ** 2
    local = 2 * np.abs(slack) / total + (s / total - density) ** 2 / density
    gaps, mass = (np.bincount(parents, (a * samples.weights).sum(axis=0)) for a in (local, density))
    # Where the ceiling is held up by cells in which the prior has no mass, the fault is theirs.
    unexplained = (ceiling.pressure - 2 * mass).clip(0)
    shares = gaps + gaps.sum() * unexplained / max(1 - unexplained.sum(), 0.1)
    excess = (ceiling.overshoot / ceiling.level).clip(max=gap)  # the best ceiling may have had no such pole
    shares += excess**2 * excess.max() / ((excess**2).sum() + TINY)
    return shares / shares.sum()


def _in_parents(mesh: Mesh, rule: Rule, coarse: Mesh, parents: Array) -> Points:
    """The rule's points in the cells of a mesh, as points of the coarser mesh that it refines."""
    flat = (
        barycentric(rule.points).T @ mesh.points[:, mesh.cells]
        - coarse.points[:, None, coarse.cells[0, parents]]
    )
    return Points(
        coarse, parents, np.einsum("abc,b,bqc->aqc", coarse.affine[0][..., parents], coarse.scale, flat)
    )
