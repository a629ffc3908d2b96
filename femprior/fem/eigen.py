"""The lowest eigenvalue of H x = E M x, for positive definite H, by a factorisation and ARPACK."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from femprior.arrays import Array
from femprior.fem.assembly import Form
from femprior.fem.factor import Factor, Indefinite

DENSE_SIZE = 100  # up to so many unknowns LAPACK is quicker than setting ARPACK up
RESTARTS = 5  # of ARPACK at one shift; a spectrum too crowded for that needs a closer shift
ROUGH = 0.01  # relative accuracy of the quick estimate from which a closer shift is taken
SHIFTS = 12  # each is about 30 times closer, so these reach rounding
FINEST = 1e-13  # the least residual that rounding allows


@dataclass(frozen=True)
class State:
    """An eigenvector with xᵀMx = 1, its eigenvalue, and whether the solver met its tolerance."""

    x: Array
    value: float
    solver: str
    converged: bool = True


def dense(energy: Form, mass: Form) -> State:
    """By LAPACK. It solves the inverse problem, whose top eigenvalue is accurate on any graded mesh."""
    size = energy.space.size
    inverse, x = eigh(mass.dense(), energy.dense(), subset_by_index=(size - 1, size - 1), check_finite=False)
    return State(x[:, 0] / np.sqrt(inverse[0]), 1 / inverse[0], "dense")


def arpack(energy: Form, mass: Form, tol: float) -> State:
    """By shift-invert Lanczos, to a relative residual of `tol`, which tells nearly tied wells apart.

    The shift starts at 0. Where the eigenvalues crowd it moves up to just under the lowest, and a
    factorisation that stays positive definite proves that it has not passed it.
    """
    space = energy.space
    factor, shift, x = Factor(space, energy.blocks), 0.0, np.ones(space.size)
    for _ in range(SHIFTS):
        try:
            above, x = lanczos(factor, mass, x, max(tol, FINEST), RESTARTS)
            return State(x[:, 0], shift + above[0], "arpack")
        except ArpackNoConvergence:
            above, rough = lanczos(factor, mass, x, ROUGH)
        x, value, step = rough[:, 0], shift + above[0], 3 * ROUGH
        while step < 1:
            try:
                closer = value - step * above[0]
                factor = Factor(space, energy.blocks - closer * mass.dense_blocks(), check=True)
                shift, tol = closer, min(tol / step, ROUGH)
                break
            except Indefinite:
                step *= 4
    return State(x, value, "arpack", converged=False)


def lanczos(
    solve: Factor, mass: Form, start: Array, tol: float, restarts: int | None = None, count: int = 1
) -> tuple[Array, Array]:
    """The `count` lowest eigenvalues and vectors (size, count) of the factored matrix against the mass."""
    shape = (len(start), len(start))
    inverse = LinearOperator(shape, solve, dtype=float)
    weight = LinearOperator(shape, mass.__matmul__, dtype=float)
    steps = 2 * count + 2 + round(-1.3 * np.log10(tol))  # a well-separated state gains 0.75 digits a step
    return eigsh(
        inverse,  # in shift-invert mode only its shape is used
        count,
        weight,
        sigma=0,
        OPinv=inverse,
        v0=start,
        ncv=min(steps, len(start)),
        tol=tol,
        maxiter=restarts,
        rng=0,
    )
