"""One step of the adaptive loop: the ground state on one mesh, and all its errors."""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.certificate.gill_levit import Certificate
from femprior.fem.adapt import ADAPTIVE_ENTRIES
from femprior.fem.estimate import Estimate
from femprior.fem.hp import HpDiscretisation
from femprior.worst_case.ground.competing_wells import with_competing_wells
from femprior.worst_case.ground.eigenproblem import (
    EIGEN_SHARE,
    QUADRATURE_SHARE,
    GroundState,
    SolveOptions,
    WarmStart,
    solve_on_mesh,
)
from femprior.worst_case.ground.hamiltonian import Hamiltonian

# The prior is resolved on the energy above the least potential, but no further than
# this share of the whole energy, where rounding takes over.
ENERGY_RESOLUTION = 1e-11
# F is rough if its own oscillation accounts for this share of the error.
ROUGH = 0.03
# A step with so many matrix entries takes seconds, and so leaves a bound behind in
# case the user interrupts the next.
SLOW_ENTRIES = ADAPTIVE_ENTRIES // 10


@dataclass(frozen=True)
class AdaptiveStep:
    """A ground state, as the adaptive loop sees it.

    Attributes
    ----------
    state
        It lives on the cells that were solved on. Its ψ is not normalised.
    estimate
        The error of each cell, as a share of the tolerance.
    error
        The relative error of the bound, apart from that of the certificate.
    score
        The bound, or 0 if the state was not worth certifying.
    noise
        The quadrature's error as a share of the tolerance, if it missed its own.
    ties
        Points (p,) in other wells that are as low, to the tolerance.
    """

    hp: HpDiscretisation
    state: GroundState
    estimate: Estimate
    error: float
    score: float = 0.0
    noise: float = 0.0
    ties: tuple[Array, ...] = ()

    @property
    def certificate(self) -> Certificate:
        return self.state.certificate

    @property
    def jumps(self) -> Array:
        return self.certificate.integrals.jumps if self.score else np.empty(0, int)


def adaptive_step(
    hamiltonian: Hamiltonian,
    hp: HpDiscretisation,
    tol: float,
    solver: str,
    *,
    final: bool = False,
    start: WarmStart | None = None,
) -> AdaptiveStep:
    """Solve on one discretisation, and estimate the error. See `SolveOptions`.

    The certificate samples F closely, so it costs most. It is not asked about a mesh
    that is sure to be refined, unless that has a use: only the certificate tells a
    jump of F from noise.
    """
    options = SolveOptions(tol, solver, final, hp.exponents, start=start)
    state = solve_on_mesh(hamiltonian, hp.mesh, hp.order, options)
    energy = abs(state.energy)
    # The error of the energy that the bound allows, and that the prior's shape does.
    for_bound = tol * energy
    for_prior = max(tol * state.eigenpair.value, ENERGY_RESOLUTION * energy)
    allowed = (1 - EIGEN_SHARE - QUADRATURE_SHARE) * min(for_bound, for_prior)

    error = state.estimate.errors.sum()
    rough = state.estimator.oscillation.sum() > ROUGH * error
    slow = hp.entries > SLOW_ENTRIES
    # A state may sink into a zero of the user's field, so that a coarse mesh is best.
    given = hamiltonian.problem.direction is not None
    may_sink = given and not state.estimator.discrete.constant
    if not (final or error <= allowed or rough or slow or may_sink):
        estimate = state.all_errors(hp)
        error = estimate.errors.sum() / energy
        return AdaptiveStep(hp, state, estimate / allowed, error)

    state = _reassembled(state)
    certificate = state.certificate
    estimate = state.all_errors(hp)
    ties: list[Array] = []
    if hamiltonian.elliptic and (final or estimate.errors.sum() <= allowed):
        estimate, ties = with_competing_wells(state, estimate, hp)
    error = estimate.errors.sum() + _consistency_error(state) + state.eigenpair.error
    return AdaptiveStep(
        hp,
        state,
        estimate / allowed,
        error=error / certificate.energy,
        score=certificate.bound,
        noise=_noise(state) / tol,
        ties=tuple(ties),
    )


def _reassembled(state: GroundState) -> GroundState:
    """The state, found again if the assembly's fixed rule missed some of the potential.

    The matrices are then assembled on the pieces of the certificate's quadrature.
    """
    pieces = state.certificate.integrals.pieces
    negligible = max(
        EIGEN_SHARE * state.quadrature_tol * state.eigenpair.value,
        _noise(state) * state.certificate.energy,
    )
    if pieces is None or _consistency_error(state) <= negligible:
        return state
    psi = state.proof.psi
    options = replace(state.options, pieces=pieces)
    return solve_on_mesh(state.hamiltonian, psi.mesh, psi.order, options)


def _consistency_error(state: GroundState) -> float:
    """The error from the matrices, whose energy is not quite the certificate's."""
    sums = state.certificate.sums
    energy = (
        sums.energy.trace() - state.hamiltonian.multiplier * sums.N.trace()
    ) / sums.mass
    error = abs(energy - state.energy)
    if state.hamiltonian.elliptic:
        # With a spectral gap, slightly wrong matrices cost at second order.
        error *= min(error / state.eigenpair.value, 1)
    return float(error)


def _noise(state: GroundState) -> float:
    """The relative error of the quadrature, if it missed its tolerance."""
    error = state.certificate.error
    return error if error > state.quadrature_tol else 0.0
