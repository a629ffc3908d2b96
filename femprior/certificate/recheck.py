"""The bound of a proof of unknown origin, such as a file or another problem.

The solvers' proofs are admissible by construction. Here that is checked.
"""

from dataclasses import replace

import numpy as np

from femprior.arrays import Array
from femprior.certificate.curves import PRECISION, submodel
from femprior.certificate.fluxes import leak, true_divergence
from femprior.certificate.gill_levit import gill_levit_bound
from femprior.certificate.proof import FluxField, LagrangeField, Proof
from femprior.certificate.seams import cut_like, with_true_seams
from femprior.certificate.support import point_outside
from femprior.domains.paths import Paths
from femprior.errors import InputError
from femprior.fem.element import quadrature
from femprior.fem.flux import Flux
from femprior.fem.function import Function
from femprior.problem import Problem

TOL = {1: 1e-9, 2: 1e-7, 3: 1e-5}  # of the quadrature, by dimension
LARGEST_LEAK = 1e-2  # of <N>: a smaller leak is taken off, and a larger one refused
FLOOR = 1e-3  # of its largest value in a cell: the least ψ where a flux passes
DAMAGED = "The result is damaged. Compute it again."


def rechecked_bound(problem: Problem, proof: Proof) -> float:
    """The Gill-Levit bound of the proof, or an InputError if it proves nothing here."""
    _require_same_shape(problem, proof)
    path = proof.path
    if path is None:
        problem = cut_like(problem, proof.psi.mesh)
    problem.require_regular()
    own = problem if path is None else submodel(problem, _checked_path(path))
    proof = _on_support(with_true_seams(own, proof))
    mesh = proof.psi.mesh

    def place(point: Array) -> str:
        return problem.place(point if path is None else path.at(point)[0][:, 0])

    if (outside := point_outside(own.domain, mesh)) is not None:
        raise InputError(
            f"The prior reaches outside the domain, near {place(outside)}. Give a "
            "result for this domain, or for a part of it."
        )
    if isinstance(proof.field, FluxField):
        field, wrong = true_divergence(proof.field)
        if len(wrong):
            centre = mesh.at(quadrature(mesh.dimension, 1).points, wrong[:1])[:, 0, 0]
            fault = f"The field's divergence is wrong at {place(centre)}."
            raise InputError(f"{fault} {DAMAGED}")
        proof = replace(proof, field=field)

    found = gill_levit_bound(own, _floored(proof), TOL[mesh.dimension])
    if found.pole is not None:
        raise InputError(
            f"The Fisher information has a pole at {place(found.pole)}, which the "
            "result's flux crosses, so it proves nothing. Solve this problem itself."
        )
    if not found.bound > 0:
        return 0.0
    lost, where = leak(own, proof)
    share = lost / abs(found.terms.N * found.sums.mass)
    if not share <= LARGEST_LEAK:
        raise InputError(
            f"The flux of prior × field jumps or crosses the boundary at "
            f"{place(where)} (relative effect {2 * share:.2g}), so it proves nothing. "
            "Solve this problem itself."
        )
    return float(found.bound * (1 - share) ** 2)


def _require_same_shape(problem: Problem, proof: Proof) -> None:
    parameters = len(proof.path.first) if proof.path else proof.psi.mesh.dimension
    for what, given, wanted in (
        ("parameter", parameters, problem.dimension),
        ("target", len(proof.field.values), len(problem.targets.names)),
    ):
        if given != wanted:
            raise InputError(
                f"The result has {given} {what}(s), and the problem has {wanted}. "
                f"Give a problem with as many {what}s."
            )


def _checked_path(path: Paths) -> Paths:
    """Its pieces must tile a range of s, and point away from s = 0."""
    highs = path.start + np.maximum(path.step, 0)
    gaps = np.abs(path.lows[1:] - highs[:-1]) > PRECISION * np.abs(path.step).sum()
    if gaps.any() or (path.start * path.step < 0).any():
        raise InputError(f"The pieces of the prior's curve are out of order. {DAMAGED}")
    return path


def _on_support(proof: Proof) -> Proof:
    """The proof without the cells in which the prior vanishes, and its flux with it."""
    psi = proof.psi
    field = proof.field
    cells = np.flatnonzero(psi.values.any(axis=1))
    if not len(cells):
        raise InputError(f"The prior is 0 everywhere. {DAMAGED}")
    if isinstance(field, FluxField):
        field = replace(field, flux=Flux(field.order, field.values[..., cells]))
    elif field.order:
        field = LagrangeField(field.values[..., cells], field.order)
    return Proof(Function(psi.mesh.part(cells), psi.order, psi.values[cells]), field)


def _floored(proof: Proof) -> Proof:
    """The proof with a floor under |ψ|, if the flux must be divided by it.

    Any prior will do for a flux. A zero would make <P> diverge, unseen by the samples.
    """
    if not isinstance(proof.field, FluxField) or proof.field.weighted:
        return proof
    passes = proof.field.values.any(axis=(0, 1, 2))
    return replace(proof, floor=FLOOR * np.abs(proof.psi.values).max(axis=1) * passes)
