"""The least sum of norms and the least largest norm, by one primal-dual interior-point method.

Each sample point has a cone t ≥ |z|. The method is Mehrotra's, in the scaling of Nesterov and Todd, as in
Vandenberghe, "The CVXOPT linear and quadratic cone program solvers". Every iterate is feasible, so
stopping early only weakens the answer. Points of the cones are arrays (1 + r·k, cells · q), t first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from femprior.arrays import Array
from femprior.numerics.matrices import Indefinite

ITERATIONS = 60  # 10 to 25 are usual
TO_EDGE = 0.97  # the share of the way to the cones' edge that one step may go
STALLED = 1e-3  # a shorter step means that rounding has taken over

Step = Callable[
    [Array], tuple[Array, Array]
]  # the aim for the multipliers -> the steps in x and in (t, z)


class LinearMap(Protocol):
    """What the cone programs need of the map from unknowns to vectors."""

    local: Array

    def __matmul__(self, x: Array) -> Array: ...

    def adjoint(self, z: Array) -> Array: ...

    def least_squares(self, load: Array, weights: Array | None = None) -> Array: ...

    def coupled(
        self, weights: Array, factors: Array, vectors: Array
    ) -> Callable[[Array], Array]: ...


def minimise_sum_of_norms(
    rows: LinearMap, load: Array, shares: Array, tol: float
) -> Array:
    """The x with load·x = 1 that minimises Σ |z| over the points, where z = rows @ x.

    Where several x do equally well, |z| is spread over each cell's points by their `shares` (q,).
    """
    shares = np.tile(shares / shares.mean(), (len(rows.local), 1))
    x = rows.least_squares(load / np.abs(load).max(), 1 / shares)
    x /= np.vdot(load, x)
    z = _columns(rows @ x)
    unit = _norm(z).mean()
    x, z, normal = x / unit, z / unit, load / np.abs(load).max()
    normal /= np.vdot(normal, x)

    def linearise(scaling: Scaling) -> Step:
        corner, edge = scaling.border
        factor = rows.coupled(
            *_on_cells(rows, scaling.a, -2 * scaling.a**2 / corner, scaling.w[1:])
        )
        across = factor(normal.ravel()).reshape(x.shape)

        def step(aim: Array) -> tuple[Array, Array]:
            excess = (aim[0] - 1) / corner
            rhs = rows.adjoint(_like(rows, aim[1:] - edge * excess))
            dx = factor((rhs - np.vdot(rhs, x) * normal).ravel()).reshape(x.shape)
            dx -= across * (np.vdot(normal, dx) / np.vdot(normal, across))
            dz = _columns(rows @ dx)
            return dx, np.vstack([excess - _dot(edge, dz) / corner, dz])

        return step

    return (
        unit
        * _follow(
            x,
            np.vstack([_norm(z) + shares.ravel(), z]),
            1.0,
            shares.ravel(),
            linearise,
            np.sum,
            tol,
        )[0]
    )


def minimise_largest_norm(
    rows: LinearMap, offset: Array, tol: float
) -> tuple[Array, Array]:
    """The x that minimises the largest |offset + rows @ x|, and each point's share (cells, q) in that."""
    x = rows.least_squares(-rows.adjoint(offset))
    z = _columns(offset + rows @ x)
    unit = _norm(z).max()
    if not unit > 0:
        return x, np.zeros(offset.shape[:2])

    def linearise(scaling: Scaling) -> Step:
        corner, edge = scaling.border
        factor = rows.coupled(*_on_cells(rows, scaling.a, 2 * scaling.a, scaling.w[1:]))
        border = rows.adjoint(_like(rows, edge))
        across = factor(border.ravel()).reshape(x.shape)
        shift = np.vstack([np.ones(len(corner)), -_columns(rows @ across)])
        pivot = (
            scaling.inverse(shift) ** 2
        ).sum()  # the Schur complement, free of cancellation

        def step(aim: Array) -> tuple[Array, Array]:
            rhs = rows.adjoint(_like(rows, aim[1:]))
            dt = (aim[0].sum() - 1 - np.vdot(across, rhs)) / pivot
            dx = factor(rhs.ravel()).reshape(x.shape) - dt * across
            return dx, np.vstack([np.full(len(corner), dt), _columns(rows @ dx)])

        return step

    start = np.vstack([np.full(z.shape[1], 1.2), z / unit])
    best, duals = _follow(x / unit, start, 1 / z.shape[1], 1.0, linearise, np.max, tol)
    return unit * best, duals[0].reshape(offset.shape[:2])


@dataclass(frozen=True)
class Scaling:
    """The matrices W with W·duals = W⁻¹·cones. W⁻² = a (2 w wᵀ − J), where J = diag(1, −1, …, −1)."""

    a: Array
    w: Array

    @classmethod
    def between(cls, cones: Array, duals: Array) -> "Scaling":
        size, dual_size = np.sqrt(_determinant(cones)), np.sqrt(_determinant(duals))
        s, y = cones / size, duals / dual_size
        return cls(dual_size / size, (y + _mirror(s)) / np.sqrt(2 + 2 * _dot(s, y)))

    @property
    def border(self) -> tuple[Array, Array]:
        """The first diagonal entry of W⁻², and the rest of its first column."""
        return self.a * (2 * self.w[0] ** 2 - 1), 2 * self.a * self.w[0] * self.w[1:]

    def inverse(self, u: Array) -> Array:
        """W⁻¹u."""
        along = _dot(self.w[1:], u[1:])
        out = u + self.w * (u[0] + along / (1 + self.w[0]))
        out[0] = self.w[0] * u[0] + along
        return out * np.sqrt(self.a)


def _follow(
    x: Array,
    cones: Array,
    first: float,
    shares: Array | float,
    linearise: Callable[[Scaling], Step],
    objective: Callable[[Array], float],
    tol: float,
) -> tuple[Array, Array]:
    """Follow the central path until the duality gap is below tol; return the best x and the multipliers."""
    duals = np.zeros_like(cones)
    duals[0] = first
    best, least = x, objective(_norm(cones[1:]))
    for _ in range(ITERATIONS):
        if np.vdot(cones, duals) < tol * least:
            break
        try:
            with np.errstate(
                invalid="raise", divide="raise", over="raise", under="ignore"
            ):
                length, dx, change, dual_change = _mehrotra(
                    cones, duals, shares, linearise
                )
        except (Indefinite, FloatingPointError):
            break
        if not length > STALLED:
            break
        x, cones, duals = (
            x + length * dx,
            cones + length * change,
            duals + length * dual_change,
        )
        if (value := objective(_norm(cones[1:]))) < least:
            best, least = x, value
    return best, duals


def _mehrotra(
    cones: Array,
    duals: Array,
    shares: Array | float,
    linearise: Callable[[Scaling], Step],
) -> tuple[float, Array, Array, Array]:
    """The length of a predictor-corrector step, and its changes to x, the cones and the multipliers."""
    scaling = Scaling.between(cones, duals)
    step, v = linearise(scaling), scaling.inverse(cones)
    guess = scaling.inverse(step(np.zeros_like(v))[1])
    dual_guess = -v - guess
    centring = (1 - min(1, _reach(v, guess), _reach(v, dual_guess))) ** 2
    target = -(guess[0] * dual_guess + dual_guess[0] * guess)
    target[0] = shares * centring * np.vdot(v, v) / v.shape[1] - _dot(guess, dual_guess)
    aim = _divide(target, v)
    dx, change = step(scaling.inverse(aim))
    scaled = scaling.inverse(change)
    dual_scaled = aim - v - scaled
    length = min(1, TO_EDGE * _reach(v, scaled), TO_EDGE * _reach(v, dual_scaled))
    return length, dx, change, scaling.inverse(dual_scaled)


def _divide(u: Array, v: Array) -> Array:
    """The y with v∘y = u, in the cone's product v∘y = (v·y, v₀y₁ + y₀v₁)."""
    head = (v[0] * u[0] - _dot(v[1:], u[1:])) / _determinant(v)
    return np.vstack([head, (u[1:] - head * v[1:]) / v[0]])


def _reach(v: Array, change: Array) -> float:
    """The largest multiple of the change that keeps v inside the cones."""
    size = _determinant(v)
    middle = (v[0] * change[0] - _dot(v[1:], change[1:])) / size
    spread = middle**2 - (change[0] ** 2 - _dot(change[1:], change[1:])) / size
    return 1 / max(float((np.sqrt(spread.clip(0)) - middle).max()), STALLED)


def _dot(u: Array, v: Array) -> Array:
    return np.einsum("im,im->m", u, v)


def _norm(u: Array) -> Array:
    return np.sqrt(_dot(u, u))


def _determinant(u: Array) -> Array:
    length = _norm(u[1:])
    return (u[0] - length) * (u[0] + length)


def _mirror(u: Array) -> Array:
    return np.vstack([u[0], -u[1:]])


def _columns(z: Array) -> Array:
    return np.ascontiguousarray(z.reshape(z.shape[0] * z.shape[1], -1).T)


def _like(rows: LinearMap, columns: Array) -> Array:
    return columns.T.reshape(*rows.local.shape[:3], -1)


def _on_cells(
    rows: LinearMap, weights: Array, factors: Array, vectors: Array
) -> tuple[Array, Array, Array]:
    shape = rows.local.shape[:2]
    return weights.reshape(shape), factors.reshape(shape), _like(rows, vectors)
