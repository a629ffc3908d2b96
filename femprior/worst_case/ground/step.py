"""One step of the adaptive loop: the ground state on one mesh, and all its errors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.certificate.gill_levit import Certificate
from femprior.certificate.proof import Proof
from femprior.domains.mesh import Mesh
from femprior.fem.eigen import Eigenpair
from femprior.fem.estimate import Estimate
from femprior.fem.hp import HpDiscretisation
from femprior.fem.space import Space
from femprior.progress import report_bound
from femprior.worst_case.ground.eigenproblem import (
    EIGEN_SHARE,
    QUADRATURE_SHARE,
    GroundState,
    SolveOptions,
    WarmStart,
    solve_on_mesh,
)
from femprior.worst_case.ground.hamiltonian import Hamiltonian
from femprior.worst_case.ground.indicators import added, scaled

# The prior is resolved on the energy above the least potential, but no further than
# this share of the whole energy, where rounding takes over.
ENERGY_RESOLUTION = 1e-11
# How often a mesh is assembled, each time on the pieces that the certificate needed.
MAX_ASSEMBLIES = 3
# So many competing wells are solved at most, lowest first.
MAX_COMPETING_WELLS = 4
# Shares of the energy above the least potential. A well that is higher by the first
# ends the search. One that is higher by the second needs only low accuracy.
CLEAR_GAP = 0.1
NEAR_TIE = 0.03
# Shares of the greatest |ψ|. In a well with a peak below the first, ψ shows less than
# half of the errors. Below the second, ψ may be only the eigensolver's noise.
MINOR_PEAK = 0.7
EIGENVECTOR_NOISE = 1e-3


@dataclass(frozen=True)
class AdaptiveStep:
    """A ground state, as the adaptive loop sees it.

    Attributes
    ----------
    proof
        ψ and v on the cells that were solved on. ψ is not normalised.
    estimate
        The error of each cell, as a share of the tolerance.
    error
        The relative error of the bound, from all sources.
    noise
        The quadrature's error as a share of the tolerance, if it missed its own.
    """

    hp: HpDiscretisation
    space: Space
    eigenpair: Eigenpair
    proof: Proof
    certificate: Certificate
    estimate: Estimate
    error: float
    noise: float

    @property
    def score(self) -> float:
        return self.certificate.bound

    @property
    def jumps(self) -> Array:
        return self.certificate.integrals.jumps


class _Assessment(NamedTuple):
    """A ground state, its certified value of H − τN, and the errors of that energy."""

    state: GroundState
    energy: float
    estimate: Estimate
    consistency_error: float
    noise: float


def adaptive_step(
    hamiltonian: Hamiltonian,
    hp: HpDiscretisation,
    tol: float,
    solver: str,
    *,
    final: bool = False,
    start: WarmStart | None = None,
) -> AdaptiveStep:
    """Solve on one discretisation, and estimate the error. See `SolveOptions`."""
    options = SolveOptions(tol, solver, final, hp.exponents, start=start)
    own = _assessed(hamiltonian, hp, hp.mesh, options)
    eigenpair = own.state.eigenpair
    certificate = own.state.certificate
    energy = certificate.energy
    report_bound(hamiltonian.problem, certificate.bound)

    for_bound = tol * energy
    for_prior = max(tol * eigenpair.value, ENERGY_RESOLUTION * energy)
    allowed = (1 - EIGEN_SHARE - QUADRATURE_SHARE) * min(for_bound, for_prior)
    estimate = own.estimate
    if hamiltonian.elliptic and (final or estimate.errors.sum() <= allowed):
        estimate = _with_competing_wells(hamiltonian, own, hp, options)

    energy_error = estimate.errors.sum() + own.consistency_error + eigenpair.error
    return AdaptiveStep(
        hp,
        own.state.estimator.space,
        eigenpair,
        own.state.proof,
        certificate,
        estimate=scaled(estimate, 1 / allowed),
        error=min(energy_error / energy + certificate.error, 1.0),
        noise=own.noise / for_bound,
    )


def _assessed(
    hamiltonian: Hamiltonian, hp: HpDiscretisation, mesh: Mesh, options: SolveOptions
) -> _Assessment:
    """Solve on `mesh`, which is that of `hp` or a part of it, and sum the indicators.

    If the certificate's adaptive quadrature shows that the assembly's fixed rule has
    missed some of the potential, the matrices are assembled again on its pieces.
    """
    for _ in range(MAX_ASSEMBLIES):
        state = solve_on_mesh(hamiltonian, mesh, hp.order, options)
        certificate = state.certificate
        integrals = certificate.integrals
        energy = certificate.energy - hamiltonian.multiplier * certificate.terms.N
        above_shift = state.eigenpair.value

        if options.pieces is None:
            consistency_error = hamiltonian.problem.n * integrals.corrections[-2]
        else:
            consistency_error = abs(energy - state.estimator.energy)
        if hamiltonian.elliptic:
            # With a spectral gap, a slightly wrong potential costs at second order.
            consistency_error *= min(consistency_error / above_shift, 1)

        missed = certificate.error > state.quadrature_tol
        noise = certificate.error * certificate.energy if missed else 0.0
        negligible = max(EIGEN_SHARE * state.quadrature_tol * above_shift, noise)
        if integrals.pieces is None or consistency_error <= negligible:
            break
        options = replace(options, pieces=integrals.pieces)

    estimate = state.estimator.with_data_oscillation(state.estimate, integrals.jumps)
    truncation = state.estimator.truncation_error(hp)
    estimate = Estimate(estimate.errors + truncation, estimate.decay, truncation)
    return _Assessment(state, energy, estimate, consistency_error, noise)


def _with_competing_wells(
    hamiltonian: Hamiltonian,
    own: _Assessment,
    hp: HpDiscretisation,
    options: SolveOptions,
) -> Estimate:
    """Add the errors of other wells that could be the lowest if their cells were finer.

    ψ is too small in such a well to show its errors, so each is solved by itself.
    """
    above_shift = own.state.eigenpair.value
    sizes = np.abs(own.state.estimator.psi).max(axis=0)
    accessible = own.state.estimator.matrices.least_potential < own.energy
    peaks = _minor_peaks(hp.mesh, sizes) & accessible
    if not peaks.any():
        return own.estimate
    level = 2 * sizes[peaks].max() + EIGENVECTOR_NOISE * sizes.max()
    region = sizes <= min(level, MINOR_PEAK * sizes.max())
    cutoff = own.energy + NEAR_TIE * above_shift

    estimate = own.estimate
    for _ in range(MAX_COMPETING_WELLS):
        if not peaks[region].any():
            break
        cells = np.flatnonzero(region)
        mesh = hp.mesh.part(cells)
        if not Space(mesh, hp.order).size:
            break
        exponents = hp.exponents[cells]
        local = SolveOptions(options.tol, options.solver, False, exponents, cutoff)
        well = _assessed(hamiltonian, hp, mesh, local)

        # Only the part of its error that would take the well below ψ's counts.
        error = well.estimate.errors.sum()
        gap = well.energy - error - own.energy
        if gap < 0:
            share = -gap / error if np.isfinite(error) else 1
            spread = _on_all_cells(well.estimate, cells, hp.mesh.size)
            estimate = added(estimate, scaled(spread, share))
        if gap > CLEAR_GAP * above_shift:
            break
        occupied = np.abs(well.state.estimator.psi).max(axis=0)
        region[cells[occupied > 0.05 * occupied.max()]] = False
    return estimate


def _minor_peaks(mesh: Mesh, sizes: Array) -> Array:
    """Which cells hold a local maximum of `sizes` that is well below the greatest."""
    at_vertices = np.zeros(mesh.points.shape[1])
    for vertices in mesh.cells:
        np.maximum.at(at_vertices, vertices, sizes)
    local_maximum = sizes >= at_vertices.take(mesh.cells).max(axis=0)
    return local_maximum & (sizes < MINOR_PEAK * sizes.max())


def _on_all_cells(estimate: Estimate, cells: Array, size: int) -> Estimate:
    """An estimate for some cells, with no error in the others."""
    columns = np.zeros((3, size))
    columns[:, cells] = estimate.errors, estimate.decay, estimate.truncation
    return Estimate(*columns)
