"""Two second-order cone programs: the least sum of norms, and the least largest norm.

A linear map gives a vector z at each of many points, and each point has a cone t ≥ |z|.
Both programs are solved by Mehrotra's predictor-corrector interior-point method, in
Nesterov-Todd scaling. Every iterate is feasible, so stopping early only weakens the
answer. Primal and dual variables are arrays (1 + r·k, cells · q), with t in row 0.

References
----------
Vandenberghe, "The CVXOPT linear and quadratic cone program solvers".
Mehrotra, "On the implementation of a primal-dual interior point method".
Nesterov and Todd, "Primal-dual interior-point methods for self-scaled cones".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from femprior.arrays import Array
from femprior.numerics.matrices import Indefinite, MatVec

# Between 10 and 25 iterations are usual.
MAX_ITERATIONS = 60
# The share of the way to the cones' boundary that one step may go.
FRACTION_TO_BOUNDARY = 0.97
# A shorter step means that rounding has taken over.
SHORTEST_STEP = 1e-3

# The Newton system of one iteration. It takes the right-hand side of the linearised
# complementarity condition, and returns the steps in x and in (t, z).
NewtonSolver = Callable[[Array], tuple[Array, Array]]


class LinearMap(Protocol):
    """A linear map A from unknowns x (size, k) to vectors z (cells, q, r, k).

    The points come in `cells` groups of q. The norm at a point is over r and k.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """(cells, q, r)."""

    def __matmul__(self, x: Array) -> Array: ...

    def adjoint(self, z: Array) -> Array:
        """Aᵀz."""

    def least_squares(self, load: Array, weights: Array | None = None) -> Array:
        """The x that minimises Σ w |z|² − 2 load·x, for weights w (cells, q)."""

    def factorised(self, weights: Array, factors: Array, vectors: Array) -> MatVec:
        """The solver, on x.ravel(), for the matrix of Σ w |z|² + f (v·z)².

        The weights w and factors f are (cells, q), and the vectors v are shaped like z.
        All f have the same sign.
        """


def minimise_sum_of_norms(
    A: LinearMap, load: Array, weights: Array, tol: float
) -> Array:
    """Minimise Σ |z| over the points, for z = A x, subject to load·x = 1.

    Parameters
    ----------
    A : LinearMap
    load : (size, k) array
    weights : (q,) array
        The weights of a cell's points on the central path. Where several x do equally
        well, |z| is spread over the points in these proportions.
    tol : float
        The relative duality gap at which to stop.

    Returns
    -------
    x : (size, k) array
    """
    weights = np.tile(weights / weights.mean(), (A.shape[0], 1))
    normal = load / np.abs(load).max()
    x = A.least_squares(normal, 1 / weights)
    x /= np.vdot(load, x)
    z = _columns(A @ x)

    # Scale the program so that the mean norm is 1, and the constraint is normal·x = 1.
    unit = _norm(z).mean()
    x /= unit
    z /= unit
    normal /= np.vdot(normal, x)

    def newton_solver(scaling: NesterovTodd) -> NewtonSolver:
        # Each point's t is eliminated by itself, and the constraint by bordering.
        corner, column = scaling.first_column()
        solve = _factorised(A, scaling, -2 * scaling.a**2 / corner)
        solved_normal = solve(normal)

        def steps(target: Array) -> tuple[Array, Array]:
            free_dt = (target[0] - 1) / corner
            rhs = A.adjoint(_by_cell(A, target[1:] - column * free_dt))
            dx = solve(rhs - np.vdot(rhs, x) * normal)
            dx -= solved_normal * (np.vdot(normal, dx) / np.vdot(normal, solved_normal))
            dz = _columns(A @ dx)
            return dx, np.vstack([free_dt - _dot(column, dz) / corner, dz])

        return steps

    weights = weights.ravel()
    primal = np.vstack([_norm(z) + weights, z])
    best, _ = _follow_central_path(x, primal, 1.0, weights, newton_solver, np.sum, tol)
    return best / np.vdot(load, best)


def minimise_largest_norm(
    A: LinearMap, offset: Array, tol: float
) -> tuple[Array, Array]:
    """Minimise the largest |offset + A x| over the points.

    Parameters
    ----------
    A : LinearMap
    offset : (cells, q, r, k) array
    tol : float
        The relative duality gap at which to stop.

    Returns
    -------
    x : (size, k) array
    dual_weights : (cells, q) array
        The Lagrange multipliers of the points, which sum to 1. They are all zero if
        the least-squares solution leaves no residual.
    """
    x = A.least_squares(-A.adjoint(offset))
    z = _columns(offset + A @ x)
    count = z.shape[1]
    unit = _norm(z).max()
    if not unit > 0:
        return x, np.zeros(offset.shape[:2])

    def newton_solver(scaling: NesterovTodd) -> NewtonSolver:
        # All points share one t, which is eliminated by bordering.
        _, column = scaling.first_column()
        solve = _factorised(A, scaling, 2 * scaling.a)
        solved_border = solve(A.adjoint(_by_cell(A, column)))
        # As a sum of squares, the Schur complement of t is free of cancellation.
        unit_step = np.vstack([np.ones(count), -_columns(A @ solved_border)])
        schur = (scaling.inverse(unit_step) ** 2).sum()

        def steps(target: Array) -> tuple[Array, Array]:
            rhs = A.adjoint(_by_cell(A, target[1:]))
            dt = (target[0].sum() - 1 - np.vdot(solved_border, rhs)) / schur
            dx = solve(rhs) - dt * solved_border
            return dx, np.vstack([np.full(count, dt), _columns(A @ dx)])

        return steps

    # With the largest norm scaled to 1, this t starts well inside all the cones.
    primal = np.vstack([np.full(count, 1.2), z / unit])
    best, dual = _follow_central_path(
        x / unit, primal, 1 / count, 1.0, newton_solver, np.max, tol
    )
    return unit * best, dual[0].reshape(offset.shape[:2])


@dataclass(frozen=True)
class NesterovTodd:
    """Each cone's scaling matrix W, for which W·dual = W⁻¹·primal.

    It is stored as W⁻² = a (2 w wᵀ − J), where J = diag(1, −1, …, −1).
    """

    a: Array
    w: Array

    @classmethod
    def between(cls, primal: Array, dual: Array) -> "NesterovTodd":
        primal_size = np.sqrt(_determinant(primal))
        dual_size = np.sqrt(_determinant(dual))
        s = primal / primal_size
        y = dual / dual_size
        reflected = np.vstack([s[0], -s[1:]])
        w = (y + reflected) / np.sqrt(2 + 2 * _dot(s, y))
        return cls(dual_size / primal_size, w)

    def first_column(self) -> tuple[Array, Array]:
        """The first diagonal entry of W⁻², and the rest of its first column."""
        corner = self.a * (2 * self.w[0] ** 2 - 1)
        return corner, 2 * self.a * self.w[0] * self.w[1:]

    def inverse(self, u: Array) -> Array:
        """W⁻¹u."""
        along = _dot(self.w[1:], u[1:])
        out = u + self.w * (u[0] + along / (1 + self.w[0]))
        out[0] = self.w[0] * u[0] + along
        return out * np.sqrt(self.a)


def _follow_central_path(
    x: Array,
    primal: Array,
    first_dual: float,
    weights: Array | float,
    newton_solver: Callable[[NesterovTodd], NewtonSolver],
    objective: Callable[[Array], float],
    tol: float,
) -> tuple[Array, Array]:
    """The best x, and the last dual variables, once the duality gap is below `tol`."""
    dual = np.zeros_like(primal)
    dual[0] = first_dual
    best = x
    least = objective(_norm(primal[1:]))
    for _ in range(MAX_ITERATIONS):
        if np.vdot(primal, dual) < tol * least:
            break
        try:
            with np.errstate(all="raise", under="ignore"):
                length, dx, dprimal, ddual = _mehrotra_step(
                    primal, dual, weights, newton_solver
                )
        except (Indefinite, FloatingPointError):
            break
        if not length > SHORTEST_STEP:
            break
        x = x + length * dx
        primal = primal + length * dprimal
        dual = dual + length * ddual
        value = objective(_norm(primal[1:]))
        if value < least:
            best = x
            least = value
    return best, dual


def _mehrotra_step(
    primal: Array,
    dual: Array,
    weights: Array | float,
    newton_solver: Callable[[NesterovTodd], NewtonSolver],
) -> tuple[float, Array, Array, Array]:
    """A step length, and the directions for x, the primal and the dual variables."""
    scaling = NesterovTodd.between(primal, dual)
    steps = newton_solver(scaling)
    v = scaling.inverse(primal)

    # The predictor (ds, dy), in scaled variables, aims at a duality gap of zero.
    ds = scaling.inverse(steps(np.zeros_like(v))[1])
    dy = -v - ds
    centring = (1 - min(1, _longest_step(v, ds), _longest_step(v, dy))) ** 2

    # The corrector aims at the central path, less the second-order term ds∘dy.
    product = -(ds[0] * dy + dy[0] * ds)
    product[0] = weights * centring * np.vdot(v, v) / v.shape[1] - _dot(ds, dy)
    target = _jordan_divide(product, v)
    dx, dprimal = steps(scaling.inverse(target))
    ds = scaling.inverse(dprimal)
    dy = target - v - ds
    longest = min(_longest_step(v, ds), _longest_step(v, dy))
    return min(1, FRACTION_TO_BOUNDARY * longest), dx, dprimal, scaling.inverse(dy)


def _factorised(A: LinearMap, scaling: NesterovTodd, factors: Array) -> MatVec:
    """The solver, on arrays shaped like x, for the matrix of Σ a |z|² + f (w·z)²."""
    points = A.shape[:2]
    solve = A.factorised(
        scaling.a.reshape(points), factors.reshape(points), _by_cell(A, scaling.w[1:])
    )
    return lambda load: solve(load.ravel()).reshape(load.shape)


def _jordan_divide(u: Array, v: Array) -> Array:
    """The y with v∘y = u, in the Jordan product v∘y = (v·y, v₀y₁ + y₀v₁)."""
    head = (v[0] * u[0] - _dot(v[1:], u[1:])) / _determinant(v)
    return np.vstack([head, (u[1:] - head * v[1:]) / v[0]])


def _longest_step(v: Array, direction: Array) -> float:
    """The largest multiple of the direction that keeps v inside the cones.

    For the step 1/λ, the determinant vanishes where λ² + 2bλ + c = 0.
    """
    size = _determinant(v)
    b = (v[0] * direction[0] - _dot(v[1:], direction[1:])) / size
    c = (direction[0] ** 2 - _dot(direction[1:], direction[1:])) / size
    largest_root = float((np.sqrt((b**2 - c).clip(0)) - b).max())
    return 1 / largest_root if largest_root > 0 else np.inf


def _dot(u: Array, v: Array) -> Array:
    return np.einsum("im,im->m", u, v)


def _norm(u: Array) -> Array:
    return np.sqrt(_dot(u, u))


def _determinant(u: Array) -> Array:
    """t² − |z|², which is positive inside the cone."""
    length = _norm(u[1:])
    return (u[0] - length) * (u[0] + length)


def _columns(z: Array) -> Array:
    """Vectors (cells, q, r, k) as one column for each point, (r·k, cells · q)."""
    return np.ascontiguousarray(z.reshape(z.shape[0] * z.shape[1], -1).T)


def _by_cell(A: LinearMap, columns: Array) -> Array:
    """The inverse of `_columns`."""
    return columns.T.reshape(*A.shape, -1)
