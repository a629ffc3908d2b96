"""Other wells than ψ's, which could be the lowest if their cells were finer.

ψ is too small in such a well to show its errors, so each is solved by itself, on the
part of the mesh where ψ is small.
"""

import numpy as np

from femprior.arrays import Array
from femprior.fem.eigen import ABSENT, OCCUPIED
from femprior.fem.estimate import Estimate
from femprior.fem.hp import HpDiscretisation
from femprior.fem.space import Space
from femprior.worst_case.ground.eigenproblem import (
    GroundState,
    SolveOptions,
    solve_on_mesh,
)
from femprior.worst_case.ground.indicators import largest_nearby

# So many competing wells are solved at most, lowest first.
MAX_COMPETING_WELLS = 4
# A well that is higher by this share of the energy above the least potential ends
# the search.
CLEAR_GAP = 0.1
# In a well whose peak is below this share of ψ's, ψ shows under half of the errors.
MINOR_PEAK = 0.7


def with_competing_wells(
    own: GroundState, estimate: Estimate, hp: HpDiscretisation
) -> tuple[Estimate, list[Array]]:
    """The estimate with their errors added, and the peaks (p,) of the tied ones."""
    tol = own.options.tol
    region, peaks = _minor_peaks(own)
    ties: list[Array] = []
    for _ in range(MAX_COMPETING_WELLS):
        if not peaks[region].any():
            break
        cells = np.flatnonzero(region)
        mesh = hp.mesh.part(cells)
        if not Space(mesh, hp.order).size:
            break
        options = SolveOptions(tol, own.options.solver, False, hp.exponents[cells])
        well = solve_on_mesh(own.hamiltonian, mesh, hp.order, options)

        magnitudes = np.abs(well.estimator.psi)
        heights = magnitudes.max(axis=0)
        occupied = heights > OCCUPIED * heights.max()
        if well.energy - own.energy <= tol * abs(own.energy):
            tops = occupied & (heights == largest_nearby(mesh, heights))
            nodes = well.proof.psi.element.nodes[:, magnitudes[:, tops].argmax(axis=0)]
            ties.extend(mesh.chart(nodes[:, None], tops)[0][:, 0].T)

        # Only the part of its error that would take the well below ψ's counts.
        errors = well.all_errors(hp)
        error = errors.errors.sum()
        gap = well.energy - error - own.energy
        if gap < 0:
            columns = np.zeros((3, hp.mesh.size))
            columns[:, cells] = errors.errors, errors.decay, errors.truncation
            estimate += Estimate(*columns) / (-error / gap if error < np.inf else 1)
        if gap > CLEAR_GAP * own.eigenpair.value:
            break
        region[cells[occupied]] = False
    return estimate, ties


def _minor_peaks(state: GroundState) -> tuple[Array, Array]:
    """Two masks of cells: all but ψ's own well, and ψ's small local maxima.

    A maximum counts only where the potential is below the energy.
    """
    sizes = np.abs(state.estimator.psi).max(axis=0)
    peaks = sizes == largest_nearby(state.proof.psi.mesh, sizes)
    peaks &= sizes < MINOR_PEAK * sizes.max()
    peaks &= state.estimator.matrices.least_potential < state.energy
    level = 2 * sizes[peaks].max(initial=0) + ABSENT * sizes.max()
    return sizes <= min(level, MINOR_PEAK * sizes.max()), peaks
