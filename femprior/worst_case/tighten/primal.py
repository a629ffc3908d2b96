"""The primal problem: the best prior and fluxes on one mesh.

For given fluxes σ the best prior is π ∝ s, with the s of `FluxForm`, and then
B = N² / (∫s)². So the best fluxes minimise a sum of norms.
"""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.domains.mesh import Mesh
from femprior.domains.simplex import lattice
from femprior.fem.element import Rule, lagrange, quadrature
from femprior.fem.flux import Flux, FluxSpace
from femprior.fem.function import Function
from femprior.fem.sampled_operator import SampledOperator
from femprior.fem.samples import Samples
from femprior.fields.derivative import rough_slopes
from femprior.numerics.cone import minimise_sum_of_norms

# F has a pole on a cell's boundary if it is so many times larger there than inside.
# The ratio is capped, so that the rest of the cell is not lost in rounding.
POLE_RATIO = 1e4
MAX_POLE_RATIO = 1e13
# The prior stays above this share, times tol, of its largest value in each cell.
FLOOR = 0.3
MAX_NEWTON_STEPS = 30  # for ψ; 4 to 8 are usual


@dataclass(frozen=True, eq=False)
class PrimalSolution:
    """A prior ψ² and fluxes, with their bound by a fixed quadrature."""

    psi: Function
    flux: Flux
    estimate: float
    unknowns: int


@rough_slopes()
def solve_primal(form: FluxForm, mesh: Mesh, order: int, tol: float) -> PrimalSolution:
    """The best ψ and fluxes of this order."""
    degree = 2 * order + (5 if mesh.dimension == 1 else 1)
    space = FluxSpace(mesh, order)
    samples, coefficients = _sampled_form(form, mesh, order, degree)
    operator = SampledOperator(space, coefficients, space.table(samples))
    load = form.load(operator, samples, 1)
    x = minimise_sum_of_norms(operator, load, samples.rule.weights, tol / 10)
    psi = _square_root(form, space.field(operator.original(x)), mesh, tol)

    # ψ² is not exactly s, so the fluxes are replaced by the best ones for it.
    density = samples.value(order, psi.values.T) ** 2
    x = operator.least_squares(load, 1 / (samples.weights * density).T)
    flux = space.field(operator.original(x))
    mass = quadrature_masses(psi)[1].sum()
    psi = replace(psi, values=psi.values / np.sqrt(mass))
    return PrimalSolution(psi, flux, float(np.vdot(load, x) / mass), x.size)


def flux_norm(form: FluxForm, flux: Flux, samples: Samples) -> Array:
    """s (q, c), the root of Σ n σᵀFσ + (div σ)²."""
    divergence, vectors = flux(samples)
    information = form.information(samples)
    if information.ndim == 2:
        potential = information * (vectors**2).sum(axis=(0, 1))
    else:
        potential = np.einsum("abqc,kaqc,kbqc->qc", information, vectors, vectors)
    return np.sqrt(potential.clip(0) + (divergence**2).sum(axis=0))


def quadrature_masses(psi: Function) -> tuple[Array, Array]:
    """Reference points (p, q), and the masses (cells, q) that stand for ψ² there."""
    points, weights = quadrature(psi.mesh.dimension, 2 * psi.order + 1)
    return points, psi.at(points) ** 2 * psi.mesh.chart(points)[2].T * weights


def _sampled_form(
    form: FluxForm, mesh: Mesh, order: int, degree: int
) -> tuple[Samples, Array]:
    """The points at which s is summed, and the coefficients of its terms there.

    Where F has a pole on a cell's boundary, as that of a probability has at 0, points
    on the boundary are added. They penalise flux into the pole, whose cost no rule
    inside the cell would show.
    """
    p = mesh.dimension
    rule = quadrature(p, degree)
    element = lagrange(p, order)
    has_poles = False
    if not form.problem.constant_information:
        vertices = element.nodes[:, : p + 1]
        ratio = _with_boundary_points(form, mesh, quadrature(p, 1), vertices)[1]
        has_poles = not ratio.max() <= POLE_RATIO
    if not has_poles:
        samples = Samples(mesh, rule, slice(None))
        return samples, form.operator(samples, samples.weights)

    nodes = element.nodes[:, : element.size - element.interior_dofs]
    samples, ratio = _with_boundary_points(form, mesh, rule, nodes)
    cap = np.sqrt(MAX_POLE_RATIO / ratio.clip(MAX_POLE_RATIO))
    coefficients = form.operator(samples, samples.weights * cap)
    # The added points count only σᵀFσ, and only at poles.
    added = slice(len(rule.weights), None)
    coefficients[0, :, added] = 0
    coefficients[1:, :, added] *= ratio[added] > POLE_RATIO
    return samples, coefficients


def _with_boundary_points(
    form: FluxForm, mesh: Mesh, rule: Rule, points: Array
) -> tuple[Samples, Array]:
    """Samples at a rule and, with little weight, at more reference points.

    Also returns the size of F (q, c), relative to its largest at the rule's points.
    """
    count = points.shape[1]
    weights = np.append(rule.weights, np.full(count, 1e-3 * rule.weights.mean()))
    extended = Rule(np.hstack([rule.points, points]), weights, count)
    samples = Samples(mesh, extended, slice(None))
    information = form.information(samples)
    size = information if information.ndim == 2 else np.trace(information)
    inside = size[:-count].max(axis=0)
    return samples, size / (inside + 1e-30 * size.max() + TINY)


def _square_root(form: FluxForm, flux: Flux, mesh: Mesh, tol: float) -> Function:
    """ψ ≈ √s: on each cell, the positive polynomial with the least ∫ ψ² + s²/ψ².

    It is found by Newton's method, with steps that at most halve ψ.
    """
    p = mesh.dimension
    order = flux.order
    rule = quadrature(p, 2 * order + 4)
    basis = rule.table(order)[0]
    products = basis[:, :, None] * basis[:, None]
    s = flux_norm(form, flux, Samples(mesh, rule, slice(None))).T
    scale = s.max(axis=1, keepdims=True) + 1e-60 * s.max()
    squares = (s / scale) ** 2 + (FLOOR * tol) ** 2

    best_constant = np.average(squares, 1, rule.weights) ** 0.25
    nodal = np.outer(best_constant, np.ones(basis.shape[1]))
    for _ in range(MAX_NEWTON_STEPS):
        psi = nodal @ basis.T
        ratio = squares / (psi * psi) ** 2
        gradient = ((1 - ratio) * psi * rule.weights) @ basis
        hessian = np.tensordot((1 + 3 * ratio) * rule.weights, products, 1)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        decrease = (step @ basis.T / psi).max(axis=1, keepdims=True)
        nodal -= step / np.maximum(2 * decrease, 1)
        if (step * gradient).sum(axis=1).max() < tol / 100 * rule.weights.sum():
            break

    # A zero of ψ between the points would block the flux, so ψ is lifted clear of it.
    lowest = (nodal @ lagrange(p, order).values(lattice(p, 4 * order)).T).min(axis=1)
    lift = (np.sqrt(FLOOR * tol) / 2 - lowest).clip(0)
    return Function(mesh, order, (nodal + lift[:, None]) * np.sqrt(scale))
