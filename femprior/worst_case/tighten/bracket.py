"""The best bound on a mesh, from below by fluxes and from above by a ceiling.

For given fluxes σ the best prior is π ∝ s, and then B = N² / (∫s)². So the best σ has the least sum of norms.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.moments import TINY, Moments, moments
from femprior.bounds.setting import Setting
from femprior.domains.mesh import Mesh, barycentric
from femprior.fem.climb import Points
from femprior.fem.cone import least_sum
from femprior.fem.element import Rule, lagrange, lattice, orthonormal, quadrature
from femprior.fem.estimate import Estimate
from femprior.fem.flux import Flux, FluxSpace
from femprior.fem.function import Function
from femprior.fem.rows import Rows
from femprior.fem.samples import Samples
from femprior.fem.space import Space
from femprior.fem.walls import WallPlan, fit_breaks, on_boundary
from femprior.worst_case.tighten.ceiling import Ceiling, lowest_ceiling

ORDER = {1: 7, 2: 3, 3: 2}  # of the fluxes
LOWER_ORDER = {
    1: (24, 48, 96),
    2: (4000, 16_000),
    3: (2000,),
}  # first meshes past these sizes lose an order each
LARGEST = {1: 10**6, 2: 300_000, 3: 45_000}  # cells times targets, past which a factorisation takes minutes
MOST_CELLS = {1: 1500, 2: 6000, 3: 2500}  # at which refinement stops, with at most p targets
SKIN = 0.05  # times tol: the relative thickness of the cells that hold the mass on the boundary
FINEST = 2e-8  # tol: the skin would be lost in rounding below this
LEAST_SHARE = 0.5  # ψ stays above this share of √s, ...
LEAST_LEVEL = 0.7  # ... and above this times √tol of its largest value in the cell, which costs about tol/10


@dataclass(frozen=True, eq=False)
class Bracket:
    """An actual prior ψ² and fluxes, their bound, and the ceiling."""

    plan: WallPlan
    psi: Function
    flux: Flux
    moments: Moments
    unknowns: int
    ceiling: Ceiling
    estimate: Estimate
    jumps: Array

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


def bracket(setting: Setting, mesh: Mesh, tol: float, known: float = 0, effort: float = 1) -> Bracket:
    """Refine until the ceiling is within tol of the bound, or of a bound that is `known` already."""
    p, k, tol = mesh.dimension, len(setting.centre), max(tol, FINEST)
    most = round(effort * MOST_CELLS[p] * min(p / k, 1) ** 2)
    plan = WallPlan(mesh, ORDER[p], setting.rough, most, 2 if p == 1 else 0, SKIN * tol)
    order = ORDER[p] - int(np.searchsorted(LOWER_ORDER[p], plan.mesh.size * max(k / p, 1)))
    if plan.mesh.size < most:
        plan = replace(plan, base=fit_breaks(mesh, setting.rough, np.arange(mesh.size)))
    plan = replace(plan, order=order)
    ceilings: list[Ceiling] = []
    best = plan.run(partial(_solve, setting, tol, known, ceilings))[0]
    return replace(best, ceiling=min(ceilings, key=lambda ceiling: ceiling.value))


def within_reach(mesh: Mesh, targets: int) -> bool:
    """Whether the mesh, with its skin, is small enough for `bracket`."""
    return (mesh.size + mesh.dimension * mesh.topology.outer.sum()) * targets <= LARGEST[mesh.dimension]


def _means_order(plan: WallPlan) -> int:
    """One above the fluxes', but in three dimensions higher on few cells and lower on many."""
    if plan.mesh.dimension < 3:
        return plan.order + 1
    return 4 if plan.order > 1 else 2 if plan.base.size < 2 * LOWER_ORDER[3][0] else 1


def _solve(setting: Setting, tol: float, known: float, ceilings: list[Ceiling], plan: WallPlan) -> Bracket:
    mesh, order = plan.mesh, plan.order
    space, degree = FluxSpace(mesh, order), 2 * order + (5 if mesh.dimension == 1 else 1)
    samples = Samples(mesh, quadrature(mesh.dimension, degree), slice(None))
    rows = Rows(space, setting.operator(samples, samples.weights), space.table(samples))
    load = setting.load(rows, samples, 1)
    x = least_sum(rows, load, samples.rule.weights, tol / 10)
    psi = _root(setting, space.field(rows.original(x)), samples, tol)
    # ψ² is not quite s, so the fluxes are made the best ones for it.
    x = rows.least_squares(load, 1 / (samples.weights * samples.value(order, psi.values.T) ** 2).T)
    flux = space.field(rows.original(x))
    found = moments(setting, mesh, degree + 2, partial(_fields, flux, psi), tol / 20, rough=False)
    psi = replace(psi, values=psi.values / np.sqrt(found.mass))
    means = Space(plan.graded[0], _means_order(plan), dirichlet=False)
    enough = max(found.bound, known) * (1 + tol)
    ceilings.append(lowest_ceiling(setting.problem, means, setting.centre, tol / 3, enough))
    result = Bracket(plan, psi, flux, found, x.size, ceilings[-1], None, np.empty(0, int))  # type: ignore[arg-type]
    gap = min(ceiling.value for ceiling in ceilings) / max(result.bound, known, TINY) - 1
    shares = _blame(setting, result, degree + 2)
    return replace(result, estimate=Estimate(min(gap, 1e9) / tol * shares, np.ones(len(shares))))


def _norm(setting: Setting, flux: Flux, samples: Samples) -> Array:
    """s (q, c)."""
    (divergence, field), information = flux(samples), setting.information(samples)
    if information.ndim == 2:
        potential = information * (field**2).sum(axis=(0, 1))
    else:
        potential = np.einsum("abqc,kaqc,kbqc->qc", information, field, field)
    return np.sqrt(potential.clip(0) + (divergence**2).sum(axis=0))


def _root(setting: Setting, flux: Flux, samples: Samples, tol: float) -> Function:
    """ψ: the projection of √s onto polynomials, lifted where it would come near 0 and so block the flux."""
    mesh, order, rule = samples.mesh, flux.order, samples.rule
    element, root = lagrange(mesh.dimension, order), np.sqrt(_norm(setting, flux, samples))
    nodal = orthonormal(order, element.nodes).T @ (orthonormal(order, rule.points) * rule.weights) @ root
    short = (LEAST_SHARE * root - rule.table(order)[0] @ nodal).max(axis=0)
    lowest = (element.values(lattice(mesh.dimension, 4 * order)) @ nodal).min(axis=0)
    level = LEAST_LEVEL * np.sqrt(tol) * root.max(axis=0) + 1e-30 * root.max()
    return Function(mesh, order, (nodal + np.maximum(short, level - lowest).clip(0)).T)


def _fields(flux: Flux, psi: Function, samples: Samples) -> tuple[Array, Array, Array]:
    root, (divergence, field) = samples.value(psi.order, psi.values.T), flux(samples)
    return root, divergence / root, field / root


def _blame(setting: Setting, found: Bracket, degree: int) -> Array:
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
    excess = ceiling.overshoot / ceiling.level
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
