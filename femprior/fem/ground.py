"""The ground state of an assembled energy, by whichever eigensolver suits its size."""

from dataclasses import replace

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import adjugate
from femprior.fem.eigen import DENSE_SIZE, Eigenpair, arpack, dense
from femprior.fem.form import Form
from femprior.fem.space import Space
from femprior.numerics.lobpcg import Accuracy, lobpcg

# Unknowns between cells, by dimension: where multigrid overtakes a factorisation, and its limit.
CHEAP_FACTOR = {1: 10**9, 2: 8_000, 3: 4_000}
LARGEST_FACTOR = {1: 10**9, 2: 2_000_000, 3: 120_000}
MULTIGRID_ORDER = {1: 0, 2: 4, 3: 8}  # above this its smoother is too weak to pay
DEARER = 3  # in 3-D each order above 4 weakens the smoother, and a factorisation pays so many times as far
# The mean squared aspect of the cells: multigrid sees all errors up to the first, and stalls past the second.
ROUND, SLENDER = 4, 1e5
SLENDEREST = 1e14  # for one cell, whose tensor may be singular
STEPS, PATIENT_STEPS = (
    60,
    600,
)  # of LOBPCG, with and without a factorisation to fall back on
RESIDUAL = 10  # times the eigenvalue's tolerance: its error is the residual's square, unless wells are tied
WARM_STEPS = 6  # more would cost as much as starting afresh
EXTRAPOLATION = (
    [1],
    [2, -1],
    [3, -3, 1],
    [4, -6, 4, -1],
)  # from so many evenly spaced states to the next
ABSENT = 1e-3  # of its peak, the state in a cell that it does not occupy


def shared_unknowns(space: Space) -> int:
    return space.size - space.mesh.size * space.element.interior_dofs


def ground_state(
    energy: Form, mass: Form, lows: Array, tensor: Array, wanted: Accuracy, solver: str
) -> Eigenpair:
    """The lowest state, mostly positive.

    `lows` is the least potential in each cell, and `tensor` (p, p, cells) the mean second-order part.
    The solver "direct" rules out multigrid, for operators that are not elliptic, and "arpack" also rules out
    the dense solver.
    """
    state = _lowest(energy, mass, lows, tensor, wanted, solver)
    return state if state.x.max() >= -state.x.min() else replace(state, x=-state.x)


def continued(
    energy: Form, mass: Form, lows: Array, wanted: Accuracy, previous: Eigenpair
) -> Eigenpair | None:
    """The lowest state by a few steps from that of a similar problem on the same space, if that is safe.

    It is not if the state is absent from a cell whose potential is below its energy: another well may
    have taken over there, which these steps would never notice.
    """
    if previous.inverse is None:
        return None
    history = (previous.x, *previous.earlier)[: len(EXTRAPOLATION)]
    start = np.dot(EXTRAPOLATION[len(history) - 1], history)[None]
    x, value, error, converged = lobpcg(
        energy.__matmul__, mass.__matmul__, previous.inverse, start, wanted, WARM_STEPS
    )
    x *= np.sign(x @ previous.x)
    if (
        not converged
        or (
            energy.space.gather(x)[:, lows < value].max(axis=0) < ABSENT * x.max()
        ).any()
    ):
        return None
    return Eigenpair(x, value, "lobpcg", True, previous.inverse, history, error)


def _lowest(
    energy: Form, mass: Form, lows: Array, tensor: Array, wanted: Accuracy, solver: str
) -> Eigenpair:
    space = energy.space
    p, shared = space.mesh.dimension, shared_unknowns(space)
    if space.size <= (1 if solver == "arpack" else DENSE_SIZE):
        return dense(energy, mass)
    factorable = shared <= LARGEST_FACTOR[p]
    cheap = CHEAP_FACTOR[p] * DEARER ** max(space.order - 4, 0)
    quicker = shared > cheap and space.order <= MULTIGRID_ORDER[p]
    chosen = (
        quicker
        if solver == "auto" and factorable
        else solver != "arpack" and not factorable
    )
    chosen = chosen and space.free[: space.mesh.points.shape[1]].any()
    if chosen and (
        (aspect := _squared_aspect(space, tensor)) < SLENDER or not factorable
    ):
        from femprior.fem.multilevel import multilevel  # pyamg is slow to import

        steps = STEPS if factorable else PATIENT_STEPS
        gain = min(max(aspect, ROUND), SLENDER) / ROUND
        state = multilevel(
            energy,
            mass,
            lows,
            replace(wanted, sensitivity=wanted.sensitivity / RESIDUAL),
            steps,
            gain,
        )
        if state.converged or not factorable:
            return state
    return arpack(energy, mass, RESIDUAL * wanted.tol)


def _squared_aspect(space: Space, tensor: Array) -> float:
    """The mean of tr T · tr T⁻¹ / p², by about which a smoother underrates errors along slender cells."""
    adjoint, determinant = adjugate(tensor / (np.trace(tensor) + 1e-300))
    spread = np.trace(adjoint) / len(tensor) ** 2
    aspects = spread / np.maximum(determinant, spread / SLENDEREST + 1e-300)
    return float(np.average(aspects, weights=space.mesh.affine[1]))
