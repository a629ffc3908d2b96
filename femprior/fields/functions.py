"""The user's Python functions: called on arrays, and checked against single points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.fields.values import ShapeError, shape_of, stack

# Vector and scalar code paths round differently; a broadcasting mistake is far larger.
AGREEMENT = 1e-6
REMEDY = (
    "It is called with one 1-D array per parameter, and returns nested lists of numbers and such arrays, "
    "or one array with the points along its last axis. Wrap a function of floats in fp.pointwise(f)."
)


@dataclass(frozen=True)
class pointwise:
    """A function of floats as a field: `fp.pointwise(lambda x: math.erf(x))`. It is called point by point.

    Where it divides by zero or leaves the domain of a `math` function, its value is NaN.
    """

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"fp.pointwise takes a function, not {self.function!r:.60}.")

    def __call__(self, *arguments: Any) -> Array:
        arrays = np.broadcast_arrays(*arguments)
        values = [self._at(point) for point in zip(*(array.ravel() for array in arrays), strict=True)]
        shape = next((value.shape for value in values if value is not None), ())
        values = [np.full(shape, np.nan) if value is None else value for value in values]
        return np.moveaxis(np.array(values), 0, -1).reshape(shape + arrays[0].shape)

    def _at(self, point: tuple[float, ...]) -> Array | None:
        try:
            value = self.function(*point)
        except (ArithmeticError, ValueError) as error:
            if isinstance(error, ArithmeticError) or str(error).startswith(("math domain", "expected a")):
                return None
            raise
        try:
            plain = np.asarray(value)
        except ValueError:
            plain = np.asarray(None)
        return plain if plain.dtype.kind in "fc" else stack(value, shape_of(value), 1)[..., 0]


@dataclass(frozen=True)
class Vectorised:
    """A function with one array argument per parameter, whose failures are worded for the user."""

    function: Callable[..., Any]
    what: str
    names: tuple[str, ...]

    def __call__(self, theta: Array, roots: Array | None = None) -> Any:
        try:
            return self.function(*theta.astype(float))  # a copy, which the function may overwrite
        except (InputError, MemoryError):
            raise
        except Exception as error:
            remedy = "" if isinstance(self.function, pointwise) else REMEDY
            raise InputError(
                f"{self.what} raised {type(error).__name__} ({error}) when called as "
                f"f({', '.join(self.names)}). {remedy}".strip()
            ) from error

    def checked(self, theta: Array) -> Array:
        """The values (*shape, m) at a batch of points, if they are those that single points give."""
        count, value = theta.shape[1], self(theta)
        chosen = [0, count // 2, count - 1]
        try:
            shape = shape_of(value, count)
            batch = stack(value, shape, count)
            singles = np.concatenate([stack(self(theta[:, i : i + 1]), shape, 1) for i in chosen], axis=-1)
        except ShapeError as error:
            raise InputError(f"The value of {self.what} {error}. {REMEDY}") from None
        size = np.abs(batch).max(where=np.isfinite(batch), initial=0)
        expected = batch.take(chosen, axis=-1)
        close = np.abs(singles - expected) <= AGREEMENT * (np.abs(expected) + AGREEMENT * size)
        wrong = ~close & (np.isfinite(singles) | np.isfinite(expected))
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0])
            raise InputError(
                f"{self.what} gives {singles[index]:.6g} at {place(self.names, theta[:, chosen[index[-1]]])} "
                f"alone but {expected[index]:.6g} in a batch, so it mixes points or is random. {REMEDY}"
            )
        return batch

    def unvarying(self, first: Array, theta: Array, roots: Array | None = None) -> Array:
        """The values of a function that gave one value, `first`, for a whole batch. It may not change."""
        values = stack(self(theta), first.shape[:-1], theta.shape[1])
        if values.size > first.size and not values.strides[-1] and not _same(values[..., :1], first):
            raise InputError(
                f"{self.what} gives one value for a whole batch of points, and it depends on the batch, as "
                f"near {place(self.names, theta[:, 0])}. So it mixes points. {REMEDY}"
            )
        return values


def _same(a: Array, b: Array) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def place(names: tuple[str, ...], point: Any) -> str:
    """A point for a message, such as "x=0.31, y=0.5"."""
    return ", ".join(f"{name}={value:.6g}" for name, value in zip(names, np.ravel(point), strict=True))
