"""Given fields v: their interpolants, and the conditions that their fluxes must meet.

The normal component of σ = πv must vanish on the boundary and be continuous inside,
and <P> must be finite.
"""

from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from femprior.arrays import TINY, Array, finite_or_zero
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.bounds.fisher.steps import (
    Candidate,
    adapted,
    affordable_order,
)
from femprior.bounds.priors.prior import Prior
from femprior.certificate.fluxes import leak
from femprior.certificate.proof import LagrangeField, Proof
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.adapt import MAX_ENTRIES
from femprior.fem.breaks import fit_breaks
from femprior.fem.cellwise import interpolate, joined, nodal_values, quadrature_terms
from femprior.fem.element import Rule, quadrature
from femprior.fem.samples import Samples, batches
from femprior.problem import Problem
from femprior.problem.features import around
from femprior.resolution.subject import Coefficient

# By dimension: the order, which can be high since nothing is solved.
ORDER = {1: 14, 2: 10, 3: 7}
# On so many cells a lower order is tried first, whose certificate costs a fifth.
MANY_CELLS = 300
LOW_ORDER = {1: 8, 2: 6, 3: 5}
# The difference between two orders understates the error at a singularity.
SAFETY = 24
# If π vanishes linearly, the part of <P> between the depths d and 2d below a facet is
# the same for every d, and <P> is infinite. It is compared at these relative depths.
DEPTHS = (1e-3, 1e-5)


class Faults(NamedTuple):
    """How a method words the three faults of a flux."""

    boundary: str
    jump: str
    infinite_energy: str
    remedy: str

    def refuse(self, fault: str, problem: Problem, point: Array) -> NoReturn:
        # A facet at 0 is found slightly beside it, but should be named as 0.
        is_zero = np.abs(point) < 1e-9 * problem.domain.mesh.scale
        place = problem.place(np.where(is_zero, 0, point))
        raise InputError(f"{fault} at {place}. {self.remedy}")


def interpolated(
    form: FluxForm,
    prior: Prior,
    direction: Coefficient | Array,
    tol: float,
    faults: Faults,
) -> Candidate:
    """The interpolants of √π and of fields: a function, or constants (k, p)."""
    masses = quadrature_terms(prior.mesh, prior.inside, ORDER[prior.mesh.dimension])[1]
    mesh = prior.mesh.part(masses.sum(axis=1) > 0)
    if callable(direction):
        mesh = fit_breaks(mesh, partial(_fields, direction), np.arange(mesh.size))
    pole = _place_of_infinite_energy(mesh, prior, direction, tol)
    if pole is not None:
        faults.refuse(faults.infinite_energy, form.problem, pole)
    order = affordable_order(mesh, ORDER[mesh.dimension], MAX_ENTRIES)
    continuous = prior.jump(tol) is None
    candidate = partial(_candidate, prior, direction, continuous, tol)
    if mesh.size > MANY_CELLS and order > LOW_ORDER[mesh.dimension]:
        found = candidate(LOW_ORDER[mesh.dimension], mesh)
        if found.estimate.errors.sum() <= 1:
            return found
    return adapted(form, mesh, partial(candidate, order))


def tolerated_leak(problem: Problem, found: Candidate, faults: Faults) -> float:
    """What lost flux can take from <N>. A leak that tol would notice is refused."""
    lost, point = leak(problem, found.proof)
    gross_gain = 0.0
    mesh = found.proof.psi.mesh
    for samples in batches(mesh, quadrature(mesh.dimension, ORDER[mesh.dimension])):
        psi, _, v_psi = found.proof.at(samples)
        slopes = finite_or_zero(
            samples.shaped(problem.targets.gradients(samples.points))
        )
        gross_gain += np.abs(psi * v_psi * slopes * samples.weights).sum()
    if 2 * lost > found.tol * gross_gain:
        domain = problem.domain
        beside = domain.wrap(around(domain.mesh, point[:, None])[..., 0])
        fault = faults.jump if domain.contains(beside).all() else faults.boundary
        faults.refuse(fault, problem, point)
    return lost


def _candidate(
    prior: Prior,
    direction: Coefficient | Array,
    continuous: bool,
    tol: float,
    order: int,
    mesh: Mesh,
) -> Candidate:
    """The interpolants on one mesh, with an estimate of each cell's error.

    The errors of π and v are measured, and that of Dψ is taken from a lower order.
    """

    def proof(order: int) -> Proof:
        psi = interpolate(mesh, order, prior.root)
        psi = joined(psi) if continuous else psi
        if not callable(direction):
            return Proof(psi, LagrangeField(direction))
        v = nodal_values(mesh, order, partial(_fields, direction))
        return Proof(psi, LagrangeField(v.swapaxes(2, 3), order))

    fine = proof(order)
    coarse = proof(order - (2 if order > 7 else 1))
    widths = mesh.scale[:, None, None]
    integrals = np.zeros((5, mesh.size))
    for samples in batches(mesh, quadrature(mesh.dimension, 2 * order)):
        psi, d_psi, v_psi = fine.at(samples)
        density = samples.shaped(prior.inside(samples.points, samples.roots))
        v = samples.shaped(_fields(direction, samples.points, samples.roots))
        integrands = [
            np.abs(psi**2 - density),
            (np.abs(psi * (v_psi - psi * v)) / widths).sum(axis=(0, 1)),
            (np.abs(psi * v_psi) / widths).sum(axis=(0, 1)),
            ((d_psi - coarse.at(samples)[1]) ** 2).sum(axis=0),
            (d_psi**2).sum(axis=0),
        ]
        integrals[:, samples.cells] = np.sum(integrands * samples.weights, axis=1)
    density_error, flux_error, flux_size, energy_error, energy = integrals
    errors = density_error + 2 * flux_error / (flux_size.sum() + TINY)
    # On a circle, <P> may be nothing but rounding.
    errors += SAFETY * energy_error / (energy.sum() + flux_size.sum() ** 2 + TINY)
    return Candidate(fine, errors, errors.sum(), tol)


def _fields(direction: Coefficient | Array, theta: Array, roots: Array | None) -> Array:
    """v (k, p, m), and 0 where it is not finite. Any field gives a bound."""
    if callable(direction):
        return finite_or_zero(direction(theta, roots))
    return direction[..., None].repeat(theta.shape[1], axis=2)


def _place_of_infinite_energy(
    mesh: Mesh, prior: Prior, direction: Coefficient | Array, tol: float
) -> Array | None:
    """The middle (p,) of a facet toward which <P> diverges, if there is one."""
    p = mesh.dimension
    # The reference vertices, the middles of the facets opposite, and inward normals.
    vertices = np.eye(p, p + 1, 1)
    middles = (1 - vertices) / p
    normals = np.vstack([-np.ones(p), np.eye(p)])

    def at_depth(depth: float) -> tuple[Array, Array]:
        """π (facets, cells) and the normal fluxes (k, facets, cells)."""
        rule = Rule(middles + depth * (vertices - middles), np.ones(p + 1))
        samples = Samples(mesh, rule, slice(None))
        density = samples.shaped(prior.inside(samples.points, samples.roots))
        v = samples.shaped(_fields(direction, samples.points, samples.roots))
        inward = np.einsum("fs,safc,kafc->kfc", normals, samples.inverse, v)
        return density, density * inward

    def layer_energy(depth: float) -> Array:
        near_density, near_flux = at_depth(depth)
        far_density, far_flux = at_depth(2 * depth)
        rise = ((far_flux - near_flux) ** 2).sum(axis=0)
        return rise / (near_density + far_density + TINY) / depth * mesh.affine[1]

    thick, thin = map(layer_energy, DEPTHS)
    is_resolved = mesh.widths * DEPTHS[1] ** 2 > mesh.rounding
    divergent = thin * (thin > 0.9 * thick) * is_resolved
    theta, weights = prior.coarse_rule
    v = _fields(direction, theta, None) / prior.deviations[:, None]
    if divergent.sum() <= tol * (v**2 @ weights).sum():
        return None
    return mesh.at(middles).reshape(p, -1)[:, divergent.T.argmax()]
