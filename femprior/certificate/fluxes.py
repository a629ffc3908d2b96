"""Whether the fluxes σ_j = ψ² v_j of a proof may be integrated by parts.

Their normal components must be continuous across facets and vanish on the boundary.
Otherwise <N> is off by ∫ b_j [σ_j·n] over the facets, where b is the estimator's bias.
An estimator loses nothing by staying within the range of each target on the prior's
support, so that range bounds b_j.
"""

from dataclasses import replace

import numpy as np

from femprior.arrays import Array
from femprior.certificate.proof import FluxField, Proof
from femprior.domains.mesh import opposite_vertices
from femprior.domains.simplex import barycentric
from femprior.fem.element import Rule, lagrange, quadrature
from femprior.fem.flux import Flux
from femprior.fem.samples import Samples, batches
from femprior.problem import Problem

# The share of a flux's largest value in a cell by which its divergence may be off.
ROUNDING = 1e-8


def true_divergence(field: FluxField) -> tuple[FluxField, Array]:
    """The field with its true divergence, and the cells that stated another."""
    components = field.values[:, 1:]
    slopes = lagrange(components.shape[1], field.order).nodal_slopes
    divergence = (slopes @ components).sum(axis=1, keepdims=True)
    misfit = np.abs(divergence - field.values[:, :1]).max(axis=(0, 1, 2))
    wrong = misfit > ROUNDING * np.abs(field.values).max(axis=(0, 1, 2))
    flux = Flux(field.order, np.concatenate([divergence, components], axis=1))
    return replace(field, flux=flux), np.flatnonzero(wrong)


def leak(problem: Problem, proof: Proof) -> tuple[float, Array]:
    """The most that lost flux can take from ∫ψ² <N>, and where (p,) most is lost."""
    mesh = proof.psi.mesh
    p = mesh.dimension
    facets = mesh.topology.t2f
    degree = 2 * proof.psi.order + proof.field.order
    rule = quadrature(p - 1, degree) if p > 1 else Rule(np.zeros((0, 1)), np.ones(1))
    vertices = np.eye(p, p + 1, 1)[:, mesh.topology.refdom.facets]
    depth_slopes = np.vstack([-np.ones(p), np.eye(p)])[opposite_vertices(mesh)]

    # Cells list their vertices ascending, so neighbours share the rule's points.
    lost = np.zeros((facets.max() + 1, len(rule.weights), len(proof.field.values)))
    for side in range(p + 1):
        on_side = Rule(vertices[:, side] @ barycentric(rule.points), rule.weights)
        for samples in batches(mesh, on_side):
            normal = np.tensordot(depth_slopes[side], samples.inverse, 1)
            inflow = (_flux(proof, samples) * normal).sum(axis=1) * samples.weights
            np.add.at(lost, facets[side, samples.cells], inflow.T)

    sizes = np.abs(lost).sum(axis=1) @ _ranges(problem, proof)
    side, cell = np.argwhere(facets == sizes.argmax())[0]
    middle = vertices[:, side].mean(axis=1, keepdims=True)
    return float(sizes.sum()), mesh.at(middle, np.array([cell]))[:, 0, 0]


def _flux(proof: Proof, samples: Samples) -> Array:
    """σ (k, p, q, c)."""
    if isinstance(proof.field, FluxField) and not proof.field.weighted:
        return proof.field.flux(samples)[1]
    psi, _, vectors = proof.at(samples)
    return psi * vectors


def _ranges(problem: Problem, proof: Proof) -> Array:
    """The width (k,) of each target's range on the mesh, from samples."""
    mesh = proof.psi.mesh
    extremes = []
    for samples in batches(mesh, quadrature(mesh.dimension, 2 * proof.psi.order + 2)):
        targets = problem.targets.values(samples.points)
        extremes += [targets.min(axis=1), targets.max(axis=1)]
    return np.ptp(extremes, axis=0)
