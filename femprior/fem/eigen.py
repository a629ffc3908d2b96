"""The lowest eigenvalue of H x = E M x, for positive definite H, by a factorisation and ARPACK."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from femprior.arrays import Array
from femprior.fem.factor import Factor
from femprior.fem.form import Form
from femprior.numerics.matrices import Indefinite

DENSE_SIZE = 100  # up to so many unknowns LAPACK is quicker than setting ARPACK up
FEW_STEPS = (
    6  # of Lanczos for one state: ARPACK looks for convergence only at a restart
)
RESTARTS = (
    8  # of ARPACK at one shift; a spectrum too crowded for that needs a closer shift
)
ROUGH = (
    0.01  # relative accuracy of the quick estimate from which a closer shift is taken
)
SHIFTS = 12  # each is about 30 times closer, so these reach rounding
GAP = 0.01  # a residual r leaves an error of r² over the relative gap, which is taken to be this small
FINEST = 1e-13  # the least residual that rounding allows


@dataclass(frozen=True)
class Eigenpair:
    """An eigenvector with xᵀMx = 1, its eigenvalue, and whether the solver met its tolerance.

    The solver's approximate `inverse` and the `earlier` vectors, latest first, help with a similar problem.
    """

    x: Array
    value: float
    solver: str
    converged: bool = True
    inverse: Callable[[Array], Array] | None = None
    earlier: tuple[Array, ...] = ()
    error: float = 0.0  # of the value


def dense(energy: Form, mass: Form) -> Eigenpair:
    """By LAPACK. It solves the inverse problem, whose top eigenvalue is accurate on any graded mesh."""
    size = energy.space.size
    try:
        inverse, x = eigh(
            mass.dense(),
            energy.dense(),
            subset_by_index=(size - 1, size - 1),
            check_finite=False,
        )
    except np.linalg.LinAlgError as error:
        raise Indefinite from error
    if not (len(inverse) and inverse[0] > 0):
        raise Indefinite
    return Eigenpair(x[:, 0] / np.sqrt(inverse[0]), 1 / inverse[0], "dense")


def arpack(energy: Form, mass: Form, tol: float) -> Eigenpair:
    """By shift-invert Lanczos, to a relative residual of `tol`, which tells nearly tied wells apart."""
    factor = Factor(energy.space, energy.blocks)
    values, x, error, converged = _shifted(
        energy, mass, factor, tol, np.ones(energy.space.size), 1
    )
    return Eigenpair(x[:, 0], values[0], "arpack", converged, factor, error=error)


def lowest_values(energy: Form, mass: Form, count: int) -> Array:
    """The `count` lowest eigenvalues, to rounding."""
    size = energy.space.size
    if 2 * count >= size:  # ARPACK needs room beyond the vectors it finds
        return 1 / eigh(mass.dense(), energy.dense(), eigvals_only=True)[::-1][:count]
    # A start without symmetry has a part in every state. Spare states let Lanczos find repeated ones.
    start = np.random.default_rng(0).random(size)
    factor, sought = (
        Factor(energy.space, energy.blocks),
        min(count + 2 * (count > 1), size - 2),
    )
    return np.sort(
        _shifted(energy, mass, factor, FINEST, start, max(sought, count))[0]
    )[:count]


def _shifted(
    energy: Form, mass: Form, factor: Factor, tol: float, start: Array, count: int
) -> tuple[Array, Array, float, bool]:
    """The lowest values and vectors, the values' error, and whether they met `tol`.

    The shift starts at 0. Where the eigenvalues crowd it moves up to just under the lowest, and a
    factorisation that stays positive definite proves that it has not passed it.
    """
    shift = 0.0
    for _ in range(SHIFTS):
        try:
            above, x, error = _lanczos(
                factor, mass, start, max(tol, FINEST), RESTARTS * count, count
            )
            return shift + above, x, error, True
        except ArpackNoConvergence:
            above, x, error = _lanczos(factor, mass, start, ROUGH, None, count)
        start, values, step = x.sum(axis=1), shift + above, 3 * ROUGH
        while step < 1:
            try:
                closer = values.min() - step * above.min()
                factor = Factor(
                    energy.space,
                    energy.blocks - closer * mass.dense_blocks(),
                    check=True,
                )
                shift, tol = closer, min(tol / step, ROUGH)
                break
            except Indefinite:
                step *= 4
    return values, x, error, False


def _lanczos(
    solve: Factor,
    mass: Form,
    start: Array,
    tol: float,
    restarts: int | None,
    count: int,
) -> tuple[Array, Array, float]:
    """The `count` lowest eigenvalues of the factored H against the mass, vectors (size, count), and error.

    With M = RᵀR, ARPACK finds the largest eigenvalues of R H⁻¹ Rᵀ. That is its shift-invert mode, without
    the three products with M that it would ask for at each step.
    """
    root, transposed = mass.root()
    first = root(start)
    operator = LinearOperator(
        (len(first), len(first)), lambda y: root(solve(transposed(y))), dtype=float
    )
    steps = (
        FEW_STEPS if count == 1 else 2 * count + 2 + round(-1.1 * np.log10(tol))
    )  # about a digit a step
    inverses, vectors = eigsh(
        operator,
        count,
        which="LA",
        v0=first,
        ncv=min(steps, len(start)),
        tol=tol,
        maxiter=restarts,
        rng=0,
    )
    x = np.array([solve(transposed(y)) for y in vectors.T])
    images = np.array([root(vector) for vector in x]).T
    residuals = np.linalg.norm(images / inverses - vectors, axis=0)
    error = (residuals * np.minimum(residuals / GAP, 1) / inverses).max()
    return 1 / inverses, x.T / np.linalg.norm(images, axis=0), float(error)
