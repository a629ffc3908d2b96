"""The Gill-Levit bound for given fields. √π and v are differentiated through their interpolants."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.admissibility import Vectors
from femprior.bounds.fisher.flux_form import FluxForm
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

ORDER = {1: 14, 2: 10, 3: 7}  # nothing is solved, so high orders are cheap
FIRST_ENTRIES = (
    2 * 10**8
)  # the order is lowered on a mesh so large that it would pass this; see `entries`
MOST_CELLS = {1: 5000, 2: 15_000, 3: 10_000}  # at which refinement stops
MISPLACED = 3e-8  # a vertex misses its kink a little, which no node sees; it changes <P> by up to this
SAFETY = 24  # on the difference between two orders, which understates the error at a singularity


def interpolants(
    mesh: Mesh, order: int, prior: Prior, direction: Vectors | Array
) -> Proof:
    """Those of √π and of the fields, unless these are constant (m, p)."""
    psi = Function(mesh, order, nodal_values(mesh, order, prior.root))
    if not callable(direction):
        return Proof(psi, LagrangeField(direction))
    field = nodal_values(
        mesh, order, lambda *at: np.nan_to_num(direction(*at), posinf=0, neginf=0)
    )
    return Proof(psi, LagrangeField(field.swapaxes(2, 3), order))


@dataclass(frozen=True, eq=False)
class Pass:
    proof: Proof
    estimate: Estimate
    jumps: Array

    @property
    def score(self) -> float:
        return -self.estimate.errors.sum()


def given_fields(
    setting: FluxForm, prior: Prior, direction: Vectors | Array, tol: float
) -> tuple[Proof, float]:
    """The interpolants of the prior and the fields, and the relative error of the interpolation."""
    p, order = prior.mesh.dimension, ORDER[prior.mesh.dimension]
    while order > 3 and entries(prior.mesh.size, p, order) > FIRST_ENTRIES:
        order -= 1
    plan = LayeredDiscretisation(
        prior.mesh,
        order,
        setting.break_indicator,
        max(MOST_CELLS[p], 2 * prior.mesh.size),
    )
    last = plan.run(partial(_interpolate, setting, prior, direction, tol / 2))[0]
    return last.proof, -last.score * tol / 2 + MISPLACED * prior.broken


def _interpolate(
    setting: FluxForm,
    prior: Prior,
    direction: Vectors | Array,
    tol: float,
    plan: LayeredDiscretisation,
) -> Pass:
    """Interpolants, and each cell's error: their misfit, and the change in D from a lower order."""
    mesh, order = plan.mesh, plan.order
    fine, coarse = (
        interpolants(mesh, k, prior, direction)
        for k in (order, order - 1 - (order > 7))
    )
    sums = np.zeros((5, mesh.size))
    for samples in batches(mesh, quadrature(mesh.dimension, 2 * order)):
        psi, divergence, field = fine.at(samples)
        misfit = np.abs(
            psi**2 - samples.shaped(prior.inside(samples.points, samples.roots))
        )
        size = np.abs(psi * field).sum(axis=0)
        wrong = np.zeros(size.shape)
        if callable(direction):
            true = samples.shaped(_finite(setting, direction, samples))
            wrong = np.abs(psi * (field - psi * true)).sum(axis=0)
        widths = np.ptp(setting.problem.domain.bounds, axis=0)[:, None, None]
        change = ((divergence - coarse.at(samples)[1]) ** 2).sum(axis=0)
        parts = [
            misfit,
            (wrong / widths).sum(axis=0),
            (size / widths).sum(axis=0),
            change,
            (divergence**2).sum(axis=0),
        ]
        sums[:, samples.cells] = (np.array(parts) * samples.weights).sum(axis=1)
    misfit, wrong, size, change, kinetic = sums
    errors = (
        misfit
        + 2 * wrong / (size.sum() + TINY)
        + SAFETY * change / (kinetic.sum() + TINY)
    )
    return Pass(fine, Estimate(errors / tol, np.ones(mesh.size)), np.empty(0, int))


def _finite(setting: FluxForm, direction: Vectors, samples: Samples) -> Array:
    values = direction(samples.points, samples.roots)
    if not (finite := np.isfinite(values).all(axis=(0, 1))).all():
        place = setting.problem.place(samples.points[:, finite.argmin()])
        raise InputError(
            f"direction is not finite at {place}. Leave it out, and the best field is found."
        )
    return values
