"""Adaptive interpolation of √π and of given fields v, which gives their derivatives."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.admissibility import Vectors
from femprior.bounds.fisher.flux_form import FluxForm, finite_or_zero
from femprior.bounds.fisher.steps import RefinementStep
from femprior.bounds.priors.prior import Prior
from femprior.certificate.proof import LagrangeField, Proof
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.adapt import entries
from femprior.fem.boundary_layers import LayeredDiscretisation
from femprior.fem.cellwise import nodal_values
from femprior.fem.element import quadrature
from femprior.fem.estimate import Estimate
from femprior.fem.function import Function
from femprior.fem.samples import Samples, batches
from femprior.problem import Problem

# By dimension: the order, which can be high since nothing is solved, and the number of
# cells at which refinement stops.
ORDER = {1: 14, 2: 10, 3: 7}
MOST_CELLS = {1: 5000, 2: 15_000, 3: 10_000}
# The order is lowered until the first mesh has no more `entries` than this.
MOST_ENTRIES = 2 * 10**8
# A vertex misses its kink a little, which no node sees. That changes <P> by up to this.
BREAKPOINT_ERROR = 3e-8
# The difference between two orders understates the error at a singularity.
SAFETY = 24


@dataclass(frozen=True, eq=False)
class _Interpolants(RefinementStep):
    proof: Proof


def interpolate_given_fields(
    form: FluxForm, prior: Prior, direction: Vectors | Array, tol: float
) -> tuple[Proof, float]:
    """The interpolants, and the relative error that they may cause in the bound.

    `direction` is a function, or an array (k, p) of constant fields.
    """
    mesh = prior.mesh
    order = ORDER[mesh.dimension]
    while order > 3 and entries(mesh.size, mesh.dimension, order) > MOST_ENTRIES:
        order -= 1
    most_cells = max(MOST_CELLS[mesh.dimension], 2 * mesh.size)
    plan = LayeredDiscretisation(mesh, order, form.break_indicator, most_cells)
    aim = tol / 2
    last = plan.run(partial(_step, form.problem, prior, direction, aim))[0]
    return last.proof, last.error * aim + BREAKPOINT_ERROR * prior.has_breakpoints


def _step(
    problem: Problem,
    prior: Prior,
    direction: Vectors | Array,
    tol: float,
    plan: LayeredDiscretisation,
) -> _Interpolants:
    """The interpolants on one mesh, with an estimate of each cell's error.

    The errors of π and v are measured, and that of Dψ is taken from a lower order.
    """
    mesh = plan.mesh
    lower_order = plan.order - (2 if plan.order > 7 else 1)
    fine = _interpolate(mesh, plan.order, prior, direction)
    coarse = _interpolate(mesh, lower_order, prior, direction)
    widths = np.ptp(problem.domain.bounds, axis=0)[:, None, None]
    integrals = np.zeros((5, mesh.size))
    for samples in batches(mesh, quadrature(mesh.dimension, 2 * plan.order)):
        psi, d_psi, v_psi = fine.at(samples)
        density = samples.shaped(prior.inside(samples.points, samples.roots))
        v_psi_error = np.zeros(v_psi.shape)
        if callable(direction):
            v_psi_error = v_psi - psi * _finite_values(problem, direction, samples)
        integrands = [
            np.abs(psi**2 - density),
            (np.abs(psi * v_psi_error) / widths).sum(axis=(0, 1)),
            (np.abs(psi * v_psi) / widths).sum(axis=(0, 1)),
            ((d_psi - coarse.at(samples)[1]) ** 2).sum(axis=0),
            (d_psi**2).sum(axis=0),
        ]
        weighted = np.array(integrands) * samples.weights
        integrals[:, samples.cells] = weighted.sum(axis=1)
    density_error, flux_error, flux_size, energy_error, energy = integrals
    errors = density_error + 2 * flux_error / (flux_size.sum() + TINY)
    errors += SAFETY * energy_error / (energy.sum() + TINY)
    return _Interpolants(Estimate(errors / tol, np.ones(mesh.size)), fine)


def _interpolate(
    mesh: Mesh, order: int, prior: Prior, direction: Vectors | Array
) -> Proof:
    psi = Function(mesh, order, nodal_values(mesh, order, prior.root))
    if not callable(direction):
        return Proof(psi, LagrangeField(direction))
    field = nodal_values(mesh, order, lambda *at: finite_or_zero(direction(*at)))
    return Proof(psi, LagrangeField(field.swapaxes(2, 3), order))


def _finite_values(problem: Problem, direction: Vectors, samples: Samples) -> Array:
    values = direction(samples.points, samples.roots)
    finite = np.isfinite(values).all(axis=(0, 1))
    if not finite.all():
        place = problem.place(samples.points[:, finite.argmin()])
        raise InputError(
            f"direction is not finite at {place}. "
            "Leave it out, and the best field is found."
        )
    return samples.shaped(values)
