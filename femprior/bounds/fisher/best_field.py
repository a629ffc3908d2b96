"""The best field for a given prior: one symmetric positive definite solve in H(div).

    B = max over σ of 2N − ∫ s²/π

with N and s as in `flux_form`. If ψ = √π is continuous, σ = ψ²w for a Raviart-Thomas
field w, and nothing is divided by π. Otherwise σ itself is that field, and it is 0 on
every cell in which π may vanish.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from femprior.arrays import EPSILON, TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.bounds.fisher.steps import (
    DEFAULT_TOL,
    Candidate,
    adapted,
    affordable_order,
    certify,
)
from femprior.bounds.priors.prior import Prior
from femprior.certificate.proof import FluxField, Proof, gradient
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh
from femprior.fem.cellwise import interpolate, joined
from femprior.fem.element import quadrature
from femprior.fem.flux import Flux, FluxSpace
from femprior.fem.function import Function
from femprior.fem.sampled_operator import SampledOperator
from femprior.fem.samples import Samples
from femprior.problem.features import around
from femprior.resolution.meshes import avoiding

# By dimension: the orders of the flux and of ψ, and the most entries of the first mesh
# at the default tolerance. A looser one is worth fewer.
ORDER = {1: 10, 2: 7, 3: 4}
EXTRA_PRIOR_ORDER = {1: 6, 2: 2, 3: 2}
MOST_ENTRIES = {1: 10**7, 2: 10**6, 3: 3 * 10**6}
# A polynomial ψ is taken to have no zero in a cell if its samples stay above this share
# of the largest.
LEAST_SHARE = 0.1
# A cell without flux costs the bound about this many times its mass.
CLOSED_CELL_COST = 4


def best_field(form: FluxForm, prior: Prior, tol: float) -> Candidate:
    """The best flux, on a mesh that is refined until it meets the tolerance."""
    mesh = avoiding(form.problem.features.resolutions, prior.mesh)[0]
    p = mesh.dimension
    most_entries = MOST_ENTRIES[p] / max(tol / DEFAULT_TOL[p], 1) ** 0.25
    order = affordable_order(mesh, ORDER[p], most_entries)
    continuous = prior.jump(tol) is None
    return adapted(form, mesh, partial(_candidate, form, prior, order, continuous, tol))


def _candidate(
    form: FluxForm, prior: Prior, order: int, continuous: bool, tol: float, mesh: Mesh
) -> Candidate:
    """Solve on one mesh, and estimate each cell's error hierarchically."""
    p = mesh.dimension
    root = interpolate(mesh, order + EXTRA_PRIOR_ORDER[p], prior.root)
    samples = Samples(mesh, quadrature(p, order + root.order + 3), slice(None))
    density = samples.shaped(prior.inside(samples.points, samples.roots))
    root = joined(root) if continuous else _clear_of_zero(root, np.sqrt(density))
    psi = samples.value(root.order, root.values.T)
    closed = _closed_cells(form, root)

    # The operator's terms z have Σ z² = ∫ s²/π.
    root_weights = np.sqrt(samples.weights) * ~closed
    if continuous:
        slopes = 2 * gradient(samples, root) * root_weights
        operator = form.operator(samples, psi * root_weights, slopes)
    else:
        operator = form.operator(samples, root_weights / np.where(closed, 1, psi))

    def solve(order: int) -> tuple[Array, Flux]:
        space = FluxSpace(mesh, order, closed)
        rows = SampledOperator(space, operator, space.table(samples))
        x = rows.least_squares(form.load(rows, samples, psi * root_weights))
        return rows @ x, space.field(rows.original(x))

    terms, flux = solve(order)
    lower_order = order - (2 if order > 5 else 1)
    changes = ((terms - solve(lower_order)[0]) ** 2).sum(axis=(1, 2, 3))
    masses = (density * samples.weights).sum(axis=0)
    density_errors = (np.abs(psi**2 - density) * samples.weights).sum(axis=0)
    value = (terms**2).sum()
    errors = changes / (value + TINY)
    errors += density_errors + CLOSED_CELL_COST * masses * closed
    # The Bayes risk is at least that of the part of the prior that the mesh holds.
    left_out = max(1 - masses.sum(), 0)
    field = FluxField(Flux(order, flux.nodal * ~closed), weighted=continuous)
    found = Candidate(Proof(root, field), errors, density_errors.sum() + left_out, tol)
    return found if errors.sum() > tol else _certified(form, found, value)


def _certified(form: FluxForm, found: Candidate, value: float) -> Candidate:
    """The candidate with its certificate, which should confirm the solver's value.

    If not, the solver's quadrature has missed a jump of F or β. The cells that the
    certificate had to subdivide then get the difference as their error.
    """
    certificate = certify(form.problem, found)
    bound = certificate.bound / certificate.kept * certificate.sums.mass
    unexplained = abs(bound - value) / max(bound, value, TINY) - 2 * certificate.error
    errors = found.errors
    pieces = certificate.integrals.pieces
    if unexplained > found.tol and pieces is not None:
        shares = np.bincount(pieces.cells, minlength=len(errors)) / len(pieces.cells)
        errors = errors + unexplained * shares
    return replace(found, errors=errors, certificate=certificate)


def _clear_of_zero(root: Function, exact: Array) -> Function:
    """ψ, lowered to a constant in each cell where it may have a zero.

    At a zero ∫σ²/π can be infinite while a quadrature returns a number. `exact` holds
    samples (q, cells) of the prior's own ψ.
    """
    least = np.minimum(root.values.min(axis=1), exact.min(axis=0))
    is_level = least > LEAST_SHARE * root.values.max(axis=1)
    lowered = np.where(is_level[:, None], root.values, exact.min(axis=0)[:, None])
    return replace(root, values=lowered)


def _closed_cells(form: FluxForm, root: Function) -> Array:
    """Whether σ is 0 in each cell: where π is negligible, and beside a pole of F."""
    mesh = root.mesh
    highest = np.abs(root.values).max(axis=1)
    closed = highest <= EPSILON * highest.max()
    if form.problem.n and form.problem.features.poles.size:
        beside_poles = around(mesh, form.problem.features.poles).reshape(
            mesh.dimension, -1
        )
        closed[cell_of(mesh, beside_poles)] = True
    return closed
