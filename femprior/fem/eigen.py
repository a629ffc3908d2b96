"""The lowest eigenvalues of H x = E M x, for positive definite H, by direct methods.

Small problems go to LAPACK, and the others to ARPACK's implicitly restarted Lanczos
method, in shift-invert mode.

References
----------
Lehoucq, Sorensen and Yang, "ARPACK Users' Guide".
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from femprior.arrays import Array
from femprior.fem.factor import Factor
from femprior.fem.form import Form
from femprior.numerics.matrices import Indefinite, MatVec

# Up to so many unknowns, LAPACK is quicker than setting ARPACK up.
DENSE_SIZE = 100
# Lanczos vectors for one eigenpair. ARPACK tests for convergence only at a restart.
LANCZOS_VECTORS = 6
# Restarts at one shift. A spectrum too crowded for so many needs a closer shift.
RESTARTS = 8
# The tolerance of the quick estimate from which a closer shift is taken.
SHIFT_TOL = 0.01
# Each shift is about 30 times closer than the last, so these reach rounding.
MAX_SHIFTS = 12
# The relative spectral gap that the estimate of the error assumes.
ASSUMED_GAP = 0.01
# The least relative residual that rounding allows.
LEAST_RESIDUAL = 1e-13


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
    earlier : tuple of arrays
        The eigenvectors of the problems before this one in a sweep, latest first.
    error : float
        An estimate of the value's absolute error.
    """

    x: Array
    value: float
    solver: str
    converged: bool = True
    inverse: MatVec | None = None
    earlier: tuple[Array, ...] = ()
    error: float = 0.0


def dense(energy: Form, mass: Form) -> Eigenpair:
    """The lowest eigenpair, by LAPACK.

    It solves M x = E⁻¹ H x, whose largest eigenvalue is accurate on any graded mesh.
    """
    last = energy.space.size - 1
    try:
        inverse, x = eigh(
            mass.dense(),
            energy.dense(),
            subset_by_index=(last, last),
            check_finite=False,
        )
    except np.linalg.LinAlgError as error:
        raise Indefinite from error
    if not (len(inverse) and inverse[0] > 0):
        raise Indefinite
    return Eigenpair(x[:, 0] / np.sqrt(inverse[0]), 1 / inverse[0], "dense")


def arpack(energy: Form, mass: Form, tol: float) -> Eigenpair:
    """The lowest eigenpair, by ARPACK, to a relative residual of `tol`.

    A small residual, unlike a settled eigenvalue, tells nearly tied wells apart.
    """
    factor = Factor(energy.space, energy.blocks)
    start = np.ones(energy.space.size)
    values, x, error, converged = _shift_invert(energy, mass, factor, tol, start, 1)
    return Eigenpair(x[:, 0], values[0], "arpack", converged, factor, error=error)


def lowest_values(energy: Form, mass: Form, count: int) -> Array:
    """The `count` lowest eigenvalues, to rounding."""
    size = energy.space.size
    # ARPACK needs room beyond the vectors that it finds.
    if 2 * count >= size:
        return 1 / eigh(mass.dense(), energy.dense(), eigvals_only=True)[::-1][:count]
    # A start without symmetry has a component along every eigenvector.
    start = np.random.default_rng(0).random(size)
    # Two spare eigenpairs let Lanczos find repeated eigenvalues.
    sought = min(count + 2, size - 2) if count > 1 else 1
    factor = Factor(energy.space, energy.blocks)
    values = _shift_invert(energy, mass, factor, LEAST_RESIDUAL, start, sought)[0]
    return np.sort(values)[:count]


def _shift_invert(
    energy: Form, mass: Form, factor: Factor, tol: float, start: Array, count: int
) -> tuple[Array, Array, float, bool]:
    """The lowest values and vectors, the values' error, and whether they met `tol`.

    The shift starts at 0, and `factor` is that of H. Where the eigenvalues crowd, the
    shift moves up to just under the lowest. By Sylvester's law of inertia, it has not
    passed that eigenvalue as long as the shifted matrix is positive definite.
    """
    shift = 0.0
    for _ in range(MAX_SHIFTS):
        try:
            above, x, error = _lanczos(
                factor, mass, start, max(tol, LEAST_RESIDUAL), RESTARTS * count, count
            )
            return shift + above, x, error, True
        except ArpackNoConvergence:
            above, x, error = _lanczos(factor, mass, start, SHIFT_TOL, None, count)
        start = x.sum(axis=1)
        values = shift + above
        # The new shift keeps this share of the old one's distance from the estimate.
        margin = 3 * SHIFT_TOL
        while margin < 1:
            closer = values.min() - margin * above.min()
            blocks = energy.blocks - closer * mass.dense_blocks()
            try:
                factor = Factor(energy.space, blocks, check=True)
            except Indefinite:
                margin *= 4
            else:
                shift = closer
                tol = min(tol / margin, SHIFT_TOL)
                break
    return values, x, error, False


def _lanczos(
    solve: MatVec,
    mass: Form,
    start: Array,
    tol: float,
    restarts: int | None,
    count: int,
) -> tuple[Array, Array, float]:
    """The lowest values, vectors (size, count) and error, for the H that is factored.

    With M = RᵀR, ARPACK finds the largest eigenvalues of R H⁻¹ Rᵀ. That is its
    shift-invert mode, without the three products with M that it needs at each step.
    """
    R, R_transposed = mass.root()
    first = R(start)
    shape = len(first), len(first)
    operator = LinearOperator(shape, lambda y: R(solve(R_transposed(y))), dtype=float)
    # For several eigenpairs, allow about one more Lanczos vector for each digit.
    many_vectors = 2 * count + 2 + round(-1.1 * np.log10(tol))
    inverses, vectors = eigsh(
        operator,
        count,
        which="LA",
        v0=first,
        ncv=min(LANCZOS_VECTORS if count == 1 else many_vectors, len(start)),
        tol=tol,
        maxiter=restarts,
        rng=0,
    )
    x = np.array([solve(R_transposed(y)) for y in vectors.T])
    images = np.array([R(vector) for vector in x]).T
    residuals = np.linalg.norm(images / inverses - vectors, axis=0)
    # The Kato-Temple bound: a residual r leaves a relative error of r² over the gap.
    errors = residuals * np.minimum(residuals / ASSUMED_GAP, 1) / inverses
    return 1 / inverses, x.T / np.linalg.norm(images, axis=0), float(errors.max())
