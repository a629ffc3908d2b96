"""The ground state of an assembled energy, by whichever eigensolver suits its size."""

from dataclasses import replace

import numpy as np

from femprior.arrays import EPSILON, TINY, Array
from femprior.domains.simplex import adjugate
from femprior.fem.eigen import ABSENT, DENSE_SIZE, Eigenpair, arpack, dense
from femprior.fem.form import Form
from femprior.fem.space import Space
from femprior.numerics.lobpcg import Accuracy, lobpcg
from femprior.numerics.matrices import expecting_definite

# By dimension: the unknowns on the skeleton from which multigrid is quicker than a
# factorisation, and the most that can be factored.
MULTIGRID_SIZE = {1: 10**9, 2: 8_000, 3: 4_000}
LARGEST_FACTOR = {1: 10**9, 2: 2_000_000, 3: 120_000}
# High orders weaken the smoother. Each one above 4 multiplies MULTIGRID_SIZE by
# ORDER_PENALTY, and above MULTIGRID_ORDER multigrid does not pay at all.
ORDER_PENALTY = 3
MULTIGRID_ORDER = {1: 0, 2: 4, 3: 8}
# Mean squared aspect ratios of the cells. Multigrid sees all errors up to the first,
# and stalls past the second.
ROUND_ASPECT = 4
STALLING_ASPECT = 1e5
# Steps of LOBPCG: with a factorisation to fall back on, without one, and from a warm
# start, where more would cost as much as starting afresh.
STEPS = 60
LAST_RESORT_STEPS = 600
WARM_STEPS = 6
# A residual may be so many times the eigenvalue's tolerance, since the eigenvalue's
# error is of second order in it unless wells are tied.
RESIDUAL_FACTOR = 10


@expecting_definite()
def lowest_eigenpair(
    energy: Form,
    mass: Form,
    least_potential: Array,
    tensor: Array,
    wanted: Accuracy,
    solver: str,
) -> Eigenpair:
    """The minimiser of the Rayleigh quotient xᵀHx / xᵀMx.

    Parameters
    ----------
    energy, mass : Form
        H and M, both positive definite.
    least_potential : (cells,) array
        The least potential in each cell.
    tensor : (p, p, cells) array
        Each cell's mean coefficient of the second-order part of H.
    wanted : Accuracy
    solver : {"auto", "direct", "arpack"}
        "direct" is for operators that are not elliptic, and takes multigrid only if
        the matrix is too large to factor. "arpack" forces ARPACK.

    Returns
    -------
    Eigenpair
        The vector's entry of largest magnitude is positive.

    Raises
    ------
    Indefinite
        If rounding has spoilt the matrices.
    """
    space = energy.space
    state = None
    if space.size <= (1 if solver == "arpack" else DENSE_SIZE):
        state = dense(energy, mass)
    elif _multigrid_suits(space, solver):
        state = _by_multigrid(energy, mass, least_potential, tensor, wanted)
    if state is None:
        state = arpack(energy, mass, RESIDUAL_FACTOR * wanted.tol)
    return state if state.x.max() >= -state.x.min() else replace(state, x=-state.x)


@expecting_definite()
def continued(
    energy: Form,
    mass: Form,
    least_potential: Array,
    wanted: Accuracy,
    previous: Eigenpair,
) -> Eigenpair | None:
    """The ground state by continuation from a similar problem on the same space.

    Returns None if a few steps of LOBPCG do not converge, or if the state is absent
    from a cell whose potential is below its energy. Another well may have taken over
    there, which these steps would never notice.
    """
    if previous.inverse is None:
        return None
    start = previous.x[None]
    x, value, error, converged = lobpcg(
        energy.__matmul__, mass.__matmul__, previous.inverse, start, wanted, WARM_STEPS
    )
    if not converged:
        return None
    x *= np.sign(x @ previous.x)
    in_allowed_cells = energy.space.gather(x)[:, least_potential < value].max(axis=0)
    if (in_allowed_cells < ABSENT * x.max()).any():
        return None
    return Eigenpair(x, value, "lobpcg", True, previous.inverse, error)


def _can_factor(space: Space) -> bool:
    return space.skeleton_size <= LARGEST_FACTOR[space.mesh.dimension]


def _multigrid_suits(space: Space, solver: str) -> bool:
    """Whether multigrid is allowed, and either quicker than a factor or needed."""
    p = space.mesh.dimension
    # The coarse levels are built on linear elements, which need a free vertex.
    if solver == "arpack" or not space.free[: space.mesh.points.shape[1]].any():
        return False
    if not _can_factor(space):
        return True
    break_even = MULTIGRID_SIZE[p] * ORDER_PENALTY ** max(space.order - 4, 0)
    quicker = space.skeleton_size > break_even and space.order <= MULTIGRID_ORDER[p]
    return solver == "auto" and quicker


def _by_multigrid(
    energy: Form, mass: Form, least_potential: Array, tensor: Array, wanted: Accuracy
) -> Eigenpair | None:
    """The ground state, or None if multigrid stalls and the matrix can be factored."""
    # PyAMG is slow to import.
    from femprior.fem.multilevel import multilevel

    has_fallback = _can_factor(energy.space)
    aspect = _squared_aspect(energy.space, tensor)
    if has_fallback and not aspect < STALLING_ASPECT:
        return None
    steps = STEPS if has_fallback else LAST_RESORT_STEPS
    overcorrection = min(max(aspect, ROUND_ASPECT), STALLING_ASPECT) / ROUND_ASPECT
    state = multilevel(energy, mass, least_potential, wanted, steps, overcorrection)
    return state if state.converged or not has_fallback else None


def _squared_aspect(space: Space, tensor: Array) -> float:
    """The mean of tr T · tr T⁻¹ / p².

    A smoother underrates errors along slender cells by about this factor.
    """
    adjoint, determinant = adjugate(tensor / (np.trace(tensor) + TINY))
    numerator = np.trace(adjoint) / len(tensor) ** 2
    aspects = numerator / np.maximum(determinant, numerator * EPSILON + TINY)
    return float(np.average(aspects, weights=space.mesh.affine[1]))
