"""The best prior and fluxes on one mesh.

For given fluxes σ the best prior is π ∝ s, and then B = N² / (∫s)². So the best σ has the least sum of norms.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.certificate.gill_levit import Certificate, gill_levit_bound
from femprior.certificate.proof import FluxField, Proof
from femprior.domains.mesh import Mesh
from femprior.fem.element import Rule, lagrange, lattice, quadrature
from femprior.fem.flux import Flux, FluxSpace
from femprior.fem.function import Function
from femprior.fem.sampled_operator import SampledOperator
from femprior.fem.samples import Samples
from femprior.numerics.cone import minimise_sum_of_norms

LEAST_LEVEL = (
    0.3  # times tol: the prior stays above this share of its largest value in each cell
)
RIM = 0.02  # the weight of the points that hold ψ near a cell's boundary, and their distance from it
NEWTON_STEPS = 30  # for ψ; 4 to 8 are usual
POLE = (
    1e4  # F so many times larger on a cell's boundary than inside has a pole there, ...
)
STRONGEST = 1e13  # ... which counts as at most so many times larger, lest it drown the rest in rounding
FAINT = 1e-3  # the weight of the points that show the solver such poles


def best_pair(
    setting: FluxForm, mesh: Mesh, order: int, degree: int, tol: float
) -> tuple[Function, Flux, Certificate, int]:
    """The best ψ and fluxes on the mesh, their certificate, and the number of unknowns."""
    space, (samples, operator) = (
        FluxSpace(mesh, order),
        _operator(setting, mesh, order, degree),
    )
    rows = SampledOperator(space, operator, space.table(samples))
    load = setting.load(rows, samples, 1)
    x = minimise_sum_of_norms(rows, load, samples.rule.weights, tol / 10)
    psi = _root(setting, space.field(rows.original(x)), mesh, tol)
    # ψ² is not quite s, so the fluxes are made the best ones for it.
    x = rows.least_squares(
        load, 1 / (samples.weights * samples.value(order, psi.values.T) ** 2).T
    )
    flux = space.field(rows.original(x))
    found = gill_levit_bound(setting.problem, Proof(psi, FluxField(flux)), tol / 20)
    return (
        replace(psi, values=psi.values / np.sqrt(found.sums.mass)),
        flux,
        found,
        x.size,
    )


def _operator(
    setting: FluxForm, mesh: Mesh, order: int, degree: int
) -> tuple[Samples, Array]:
    """The points at which s is summed, and the coefficients of its rows there.

    Where F has a pole on a cell's boundary, as a probability's has at 0, they include points on it. These
    stop the flux that would meet the pole, whose cost no rule inside the cell would show.
    """
    rule, element = quadrature(mesh.dimension, degree), lagrange(mesh.dimension, order)
    samples, vertices = (
        Samples(mesh, rule, slice(None)),
        element.nodes[:, : mesh.dimension + 1],
    )
    if (
        setting.problem.constant_information
        or _rim(setting, mesh, quadrature(mesh.dimension, 1), vertices)[1].max() <= POLE
    ):
        return samples, setting.operator(samples, samples.weights)
    samples, ratio = _rim(
        setting, mesh, rule, element.nodes[:, : element.size - element.interior_dofs]
    )
    operator = setting.operator(
        samples, samples.weights * np.sqrt(STRONGEST / ratio.clip(STRONGEST))
    )
    rim = slice(len(rule.weights), None)
    operator[0, :, rim] = 0
    operator[1:, :, rim] *= ratio[rim] > POLE
    return samples, operator


def _rim(
    setting: FluxForm, mesh: Mesh, rule: Rule, rim: Array
) -> tuple[Samples, Array]:
    """Samples of a rule and of points on the cell's boundary, and F (q, c) over its largest at the rule."""
    weights = np.append(
        rule.weights, np.full(rim.shape[1], FAINT * rule.weights.mean())
    )
    samples = Samples(
        mesh, Rule(np.hstack([rule.points, rim]), weights, rim.shape[1]), slice(None)
    )
    information = setting.information(samples)
    size = information if information.ndim == 2 else np.trace(information)
    return samples, size / (
        size[: len(rule.weights)].max(axis=0) + 1e-30 * size.max() + TINY
    )


def norm(setting: FluxForm, flux: Flux, samples: Samples) -> Array:
    """s (q, c)."""
    (divergence, vectors), information = flux(samples), setting.information(samples)
    if information.ndim == 2:
        potential = information * (vectors**2).sum(axis=(0, 1))
    else:
        potential = np.einsum("abqc,kaqc,kbqc->qc", information, vectors, vectors)
    return np.sqrt(potential.clip(0) + (divergence**2).sum(axis=0))


def _root(setting: FluxForm, flux: Flux, mesh: Mesh, tol: float) -> Function:
    """ψ ≈ √s: on each cell the positive polynomial with the least ∫ ψ² + s²/ψ², by Newton's method."""
    order, rule = flux.order, _rimmed(mesh.dimension, flux.order)
    s, table = (
        norm(setting, flux, Samples(mesh, rule, slice(None))).T,
        rule.table(order)[0],
    )
    size = s.max(axis=1, keepdims=True) + 1e-60 * s.max()
    squares, pairs = (
        (s / size) ** 2 + (LEAST_LEVEL * tol) ** 2,
        table[:, :, None] * table[:, None],
    )
    nodal = np.average(squares, 1, rule.weights)[:, None] ** 0.25 * np.ones(
        table.shape[1]
    )
    for _ in range(NEWTON_STEPS):
        psi = nodal @ table.T
        ratio = squares / (psi * psi) ** 2
        slope = ((1 - ratio) * psi * rule.weights) @ table
        step = np.linalg.solve(
            np.tensordot((1 + 3 * ratio) * rule.weights, pairs, 1), slope[..., None]
        )[..., 0]
        nodal -= step / (2 * (step @ table.T / psi).max(axis=1, keepdims=True)).clip(1)
        if (step * slope).sum(axis=1).max() < tol / 100 * rule.weights.sum():
            break
    # Between the points, ψ is kept from 0, where it would block the flux.
    lowest = (
        nodal
        @ lagrange(mesh.dimension, order).values(lattice(mesh.dimension, 4 * order)).T
    ).min(axis=1)
    return Function(
        mesh,
        order,
        (nodal + (np.sqrt(LEAST_LEVEL * tol) / 2 - lowest).clip(0)[:, None])
        * np.sqrt(size),
    )


@cache
def _rimmed(dimension: int, order: int) -> Rule:
    """A fine rule, with some light points near the cell's boundary, where a polynomial would swing freely."""
    (points, weights), rim = (
        quadrature(dimension, 2 * order + 4),
        lagrange(dimension, 2 * order + 1).nodes,
    )
    light = np.full(rim.shape[1], RIM * weights.sum() / rim.shape[1])
    return Rule(
        np.hstack([points, rim + RIM / order * (points[:, :1] - rim)]),
        np.append(weights, light),
    )
