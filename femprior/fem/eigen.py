"""The lowest eigenvalue of H x = E M x, for positive definite H, by direct methods.

Small problems go to LAPACK, and the others to ARPACK's implicitly restarted Lanczos
method, in shift-invert mode.

References
----------
Lehoucq, Sorensen and Yang, "ARPACK Users' Guide".
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from femprior.arrays import Array
from femprior.fem.factor import Factor
from femprior.fem.form import Form
from femprior.numerics.matrices import Indefinite, MatVec

# Up to so many unknowns, LAPACK is quicker than setting ARPACK up.
DENSE_SIZE = 100
# The Lanczos vectors. ARPACK tests for convergence only at a restart.
LANCZOS_VECTORS = 6
# Restarts at one shift. A spectrum too crowded for so many needs a closer shift.
RESTARTS = 8
# The tolerance of the quick estimate from which a closer shift is taken.
SHIFT_TOL = 0.01
# Each shift is about 30 times closer than the last, so these reach rounding.
MAX_SHIFTS = 12
# The least relative residual that rounding allows.
LEAST_RESIDUAL = 1e-13
# Shares of a state's peak. It occupies the places where it is above the first. Below
# the second, it may be only the eigensolver's noise.
OCCUPIED = 0.03
ABSENT = 1e-3


@dataclass(frozen=True)
class Eigenpair:
    """An eigenvector and its eigenvalue.

    Attributes
    ----------
    x : (size,) array
        The eigenvector, with xᵀMx = 1.
    value : float
    solver : {"dense", "arpack", "lobpcg"}
    converged : bool
    inverse : callable, optional
        The solver's approximate inverse of H, to precondition a similar problem.
    error : float
        An estimate of the value's absolute error.
    """

    x: Array
    value: float
    solver: str
    converged: bool = True
    inverse: MatVec | None = None
    error: float = 0.0


def dense(energy: Form, mass: Form) -> Eigenpair:
    """The lowest eigenpair, by LAPACK.

    It solves M x = E⁻¹ H x, whose largest eigenvalue is accurate on any graded mesh.
    """
    last = energy.space.size - 1
    inverse, x = eigh(
        mass.dense(), energy.dense(), subset_by_index=(last, last), check_finite=False
    )
    if not (len(inverse) and inverse[0] > 0):
        raise Indefinite
    return Eigenpair(x[:, 0] / np.sqrt(inverse[0]), 1 / inverse[0], "dense")


def arpack(energy: Form, mass: Form, tol: float) -> Eigenpair:
    """The lowest eigenpair, by ARPACK, to a relative residual of `tol`.

    A small residual, unlike a settled eigenvalue, tells nearly tied wells apart.

    The shift starts at 0. Where the eigenvalues crowd, it moves up to just under the
    lowest. By Sylvester's law of inertia, it has not passed that eigenvalue as long as
    the shifted matrix is positive definite.
    """
    factor = unshifted = Factor(energy.space, energy.blocks)
    x = np.ones(energy.space.size)
    shift = 0.0
    for _ in range(MAX_SHIFTS):
        with suppress(ArpackError):
            residual = max(tol, LEAST_RESIDUAL)
            above, x, error = _lanczos(factor, mass, x, residual, RESTARTS)
            return Eigenpair(x, shift + above, "arpack", True, unshifted, error)
        above, x, error = _lanczos(factor, mass, x, SHIFT_TOL, RESTARTS**2)
        value = shift + above
        # The new shift keeps this share of the old one's distance from the estimate.
        margin = 3 * SHIFT_TOL
        while margin < 1:
            closer = value - margin * above
            blocks = energy.blocks - closer * mass.dense_blocks()
            try:
                factor = Factor(energy.space, blocks, check=True)
            except Indefinite:
                margin *= 4
            else:
                shift = closer
                tol = min(tol / margin, SHIFT_TOL)
                break
    return Eigenpair(x, value, "arpack", False, unshifted, error)


def _lanczos(
    solve: MatVec, mass: Form, start: Array, tol: float, restarts: int
) -> tuple[float, Array, float]:
    """The lowest eigenvalue, its vector and its error, for the H that is factored.

    With M = RᵀR, ARPACK finds the largest eigenvalue of R H⁻¹ Rᵀ. That is its
    shift-invert mode, without the three products with M that it needs at each step.
    """
    R, R_transposed = mass.root()
    first = R(start)
    shape = len(first), len(first)
    operator = LinearOperator(shape, lambda y: R(solve(R_transposed(y))), dtype=float)
    (inverse,), vectors = eigsh(
        operator,
        1,
        which="LA",
        v0=first,
        ncv=min(LANCZOS_VECTORS, len(start)),
        tol=tol,
        maxiter=restarts,
        rng=0,
    )
    x = solve(R_transposed(vectors[:, 0]))
    image = R(x)
    residual = np.linalg.norm(image / inverse - vectors[:, 0])
    # The Kato-Temple bound: a residual r leaves a relative error of r² over the gap.
    # A gap below SHIFT_TOL would have called for a closer shift.
    error = residual * np.minimum(residual / SHIFT_TOL, 1) / inverse
    return 1 / inverse, x / np.linalg.norm(image), float(error)
