"""Fields of symmetric positive semidefinite matrices, checked wherever they are used.

Each test compares an entry with the diagonal of its own row and column, so none depends
on units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from femprior.arrays import EPSILON, INPUT_ROUNDING, Array, all_finite
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.parameters import Parameters
from femprior.fields.stencils import beside

# Raising its diagonal by p times this share outweighs the rounding of a matrix, in
# every direction. A singular one then has a Cholesky factor.
MATRIX_ROUNDING = 16 * EPSILON
# How far below zero x² − 2x + 1 may come out, as a share of the entry's typical size.
CANCELLATION = 1e-12
# Added to a diagonal, so that a row of zeros can be scaled and factorised.
LEAST_DIAGONAL = 1e-300


@dataclass(frozen=True, eq=False)
class Semidefinite:
    """F or a metric. Its values are (p, p, m), or (m,) for multiples of the identity.

    A call that is `strict` replaces a value that is not finite by one right beside it,
    or else refuses it. Other calls pass inf and NaN on.
    """

    evaluate: Callable[[Array, Array | None], Array]
    parameters: Parameters
    what: str
    constant: Array | None = None  # checked already
    terms: int = 1  # how many are summed in each entry; its rounding grows with them

    @classmethod
    def of(cls, field: Field, parameters: Parameters) -> "Semidefinite":
        """Check the shape of a field, and its values at sample points."""
        p = len(parameters.names)
        if field.shape not in ((), (p, p)) and (p, field.shape) != (1, (1,)):
            hint = ""
            if field.shape == (p,):
                hint = " For a diagonal matrix write diag(...)."
            raise InputError(
                f"{field.what} has shape {field.shape}, but the domain has {p} "
                f"parameter(s). Give a {p} × {p} matrix, or a scalar for that multiple "
                f"of the identity.{hint}"
            )
        checked = cls(field.reshaped(()) if p == 1 else field, parameters, field.what)
        if field.constant is None:
            checked(parameters.check_points)
            return checked
        value = checked(parameters.check_points[:, :1])[..., 0]
        if value.ndim and np.array_equal(value, value[0, 0] * np.eye(p)):
            value = value[0, 0]
        return cls(field, parameters, field.what, np.asarray(value))

    def __call__(
        self, theta: Array, roots: Array | None = None, strict: bool = True
    ) -> Array:
        if self.constant is not None:
            return np.broadcast_to(
                self.constant[..., None], (*self.constant.shape, theta.shape[1])
            )
        values = self.evaluate(theta, roots)
        with np.errstate(all="ignore"):
            if values.dtype == float and (not values.size or _is_valid(values)):
                return values
            return self._repaired(np.array(values), theta, roots, strict)

    @property
    def rounding(self) -> float:
        """The share of its diagonal that outweighs the rounding of a matrix."""
        of_entry = max(MATRIX_ROUNDING, self.terms * EPSILON / 4)
        return len(self.parameters.names) * of_entry

    def rounded_up(self, theta: Array, roots: Array | None, strict: bool) -> Array:
        """The values, raised so that vᵀFv is not too low where its terms cancel."""
        values = self(theta, roots, strict)
        if values.ndim == 1:
            return values
        factors = 1 + self.rounding * np.eye(len(values))[..., None]
        distinct = values if self.constant is None else values[..., :1]
        return np.broadcast_to(distinct * factors, values.shape)

    def matrices(self, theta: Array, strict: bool = True) -> Array:
        """The values as (p, p, m), whichever way they were given."""
        values = self(theta, strict=strict)
        if values.ndim > 1:
            return values
        return np.where(np.eye(len(theta), dtype=bool)[..., None], values, 0)

    def _repaired(
        self, values: Array, theta: Array, roots: Array | None, strict: bool
    ) -> Array:
        """Remove what is only rounding, never lowering the matrix; refuse the rest."""
        matrices = values if values.ndim > 1 else values[None, None]
        diagonal = np.einsum("iim->im", matrices)
        if (diagonal.real < 0).any():
            diagonal[self._flipped_poles(diagonal.real, theta, roots)] = np.inf
        broken = ~all_finite(matrices)
        if strict and broken.any():
            # A single point, such as the 0/0 of sin(x)/x, counts for nothing.
            values[..., broken] = self._beside(theta, roots, broken)
            broken = ~all_finite(matrices)
            if broken.any():
                k = broken.argmax()
                fault = "NaN" if np.isnan(matrices[..., k]).any() else "infinite"
                remedy = (
                    "It must be finite inside the domain: "
                    "check its roots, logarithms and divisions"
                )
                self._refuse(fault, theta[:, k], remedy)
        which = np.flatnonzero(~broken) if broken.any() else slice(None)
        matrices[..., which] = self._semidefinite(matrices[..., which], theta[:, which])
        return np.ascontiguousarray(values.real)

    def _beside(self, theta: Array, roots: Array | None, chosen: Array) -> Array:
        """The unchecked values right next to the chosen points."""
        points = beside(self.parameters.domain, theta[:, chosen])
        return self.evaluate(points, None if roots is None else roots[chosen])

    def _flipped_poles(
        self, diagonal: Array, theta: Array, roots: Array | None
    ) -> Array:
        """Where rounding has given a pole, such as 1/(1 − x − y), the wrong sign.

        Such an entry is hugely negative at the point, and not negative beside it.
        """
        typical = self._typical[:, None]
        flipped = (diagonal < -typical / CANCELLATION) & (typical > 0)
        at = np.asarray(flipped.any(axis=0))
        if at.any():
            flipped[:, at] &= ~(_diagonal(self._beside(theta, roots, at).real) < 0)
        return flipped

    def _semidefinite(self, matrices: Array, theta: Array) -> Array:
        """Finite matrices (p, p, m), made real, symmetric and semidefinite."""
        diagonal = np.einsum("iim->im", matrices).real
        floor = self._floor[:, None]
        for i, k in np.argwhere(diagonal < -floor)[:1]:
            fault = "negative"
            detail = f"value {diagonal[i, k]:.6g}"
            if len(diagonal) > 1:
                fault = "negative, so not positive semidefinite,"
                name = self.parameters.names[i]
                detail = f"the entry for {name} is {diagonal[i, k]:.6g}"
            remedy = "Check its sign, or shrink the domain"
            self._refuse(fault, theta[:, k], remedy, detail)

        root = np.sqrt(np.abs(diagonal) + floor / INPUT_ROUNDING + LEAST_DIAGONAL)
        allowed = INPUT_ROUNDING * root * root[:, None]
        if np.iscomplexobj(matrices):
            for i, j, k in np.argwhere(np.abs(matrices.imag) > allowed)[:1]:
                detail = f"value {matrices[i, j, k]:.6g}"
                self._refuse("complex", theta[:, k], "It must be real", detail)
        matrices = matrices.real

        skew = np.abs(matrices - matrices.swapaxes(0, 1))
        for i, j, k in np.argwhere(skew > allowed)[:1]:
            detail = (
                f"entry [{i}][{j}] is {matrices[i, j, k]:.8g}, "
                f"[{j}][{i}] is {matrices[j, i, k]:.8g}"
            )
            self._refuse("not symmetric", theta[:, k], "Make the two equal", detail)
        matrices = (matrices + matrices.swapaxes(0, 1)) / 2
        np.einsum("iim->im", matrices)[...] = np.maximum(diagonal, 0)

        if len(matrices) > 1 and not _has_cholesky_factor(matrices):
            deficit = -np.linalg.eigvalsh((matrices / root / root[:, None]).T)[:, 0]
            for k in np.flatnonzero(~(deficit <= INPUT_ROUNDING))[:1]:
                lowest = np.linalg.eigvalsh(matrices[..., k])[0]
                detail = f"eigenvalue {lowest:.6g}"
                if not lowest < 0:  # badly scaled rows can hide its sign
                    detail = f"scaled eigenvalue {-deficit[k]:.6g}"
                remedy = "Check the off-diagonal terms"
                self._refuse("not positive semidefinite", theta[:, k], remedy, detail)
            np.einsum("iim->im", matrices)[...] += np.maximum(deficit, 0) * root**2
        return matrices

    @cached_property
    def _typical(self) -> Array:
        """The median of each diagonal entry, where it is positive."""
        diagonal = _diagonal(self.evaluate(self.parameters.check_points, None).real)
        typical = np.array(
            [np.median(row[row > 0]) if (row > 0).any() else 0 for row in diagonal]
        )
        return np.where(np.isfinite(typical), typical, 0)

    @cached_property
    def _floor(self) -> Array:
        """How far below zero rounding may take each diagonal entry.

        An entry that is nothing but rounding is judged by the others, in units of the
        domain's widths.
        """
        area = self.parameters.width[: len(self._typical)] ** 2
        return (
            CANCELLATION * self._typical
            + MATRIX_ROUNDING * min((self._typical * area).max(), 1) / area
        )

    def _refuse(
        self, fault: str, point: Array, remedy: str, detail: str = ""
    ) -> NoReturn:
        detail = detail and f" ({detail})"
        raise InputError(
            f"{self.what} is {fault} at {self.parameters.place(point)}{detail}. "
            f"{remedy}."
        )


def information_along(F: Array, v: Array) -> Array:
    """M = Σ v_jᵀ F v_j (m,), for v (k, p) or (k, p, m).

    F is (p, p, m), or (m,) for multiples of the identity.
    """
    if F.ndim == 1:
        return F * np.einsum("ka...,ka...->...", v, v)
    if v.ndim == 2:
        return np.tensordot(v.T @ v, F, 2)
    return np.einsum("kam,kam->m", v, np.einsum("abm,kbm->kam", F, v))


def _diagonal(values: Array) -> Array:
    return np.einsum("iim->im", values) if values.ndim > 1 else values[None]


def _is_valid(values: Array) -> bool:
    """Whether the values are finite, symmetric and semidefinite as they stand."""
    diagonal = _diagonal(values)
    if not (diagonal.min() >= 0 and diagonal.max() < np.inf):
        return False
    if values.ndim == 1:
        return True
    is_diagonal = np.count_nonzero(values != 0) == np.count_nonzero(diagonal != 0)
    if is_diagonal:
        return True
    rows = range(1, len(values))
    symmetric = all((values[i, :i] == values[:i, i]).all() for i in rows)
    return symmetric and _has_cholesky_factor(values)


def _has_cholesky_factor(matrices: Array) -> bool:
    """Whether symmetric matrices (p, p, m) all have one, once raised by their rounding.

    They are factorised together. LAPACK takes them singly, at 20 times the cost for
    p = 2.
    """
    p = len(matrices)
    lower = np.empty(matrices.shape)
    for k in range(p):
        column = matrices[k:, k].copy()
        column[0] = column[0] * (1 + p * MATRIX_ROUNDING) + LEAST_DIAGONAL
        column -= np.einsum("ijm,jm->im", lower[k:, :k], lower[k, :k])
        if not (column[0] > 0).all():
            return False
        lower[k:, k] = column / np.sqrt(column[0])
    return True
