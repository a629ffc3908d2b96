"""The user's Python functions: called on arrays, and checked against single points."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.fields.spot_checks import SpotChecks, WatchedArray
from femprior.fields.values import ShapeError, shape_of, stack

REMEDY = (
    "It is called with one 1-D array per parameter, and returns nested lists of "
    "numbers and such arrays, or one array with the points along its last axis. Wrap a "
    "function of floats in fp.pointwise(f)."
)


@dataclass(frozen=True)
class pointwise:
    """A field from a function of floats, which is called once for each point.

    That is always right, but far slower than a function of arrays or a formula.

    Parameters
    ----------
    function : callable
        It takes one float per parameter, and returns a number or nested lists of them.
        Where it divides by zero or leaves the domain of a `math` function, the field
        is NaN.

    Examples
    --------
    >>> import math
    >>> import femprior as fp
    >>> fisher = fp.pointwise(lambda x: math.gamma(x))
    >>> fp.Problem(fp.interval(1, 5), fisher).fisher(4)
    array([[6.]])
    """

    function: Callable[..., object]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(
                f"fp.pointwise takes a function, not {self.function!r:.60}."
            )

    def __call__(self, *arguments: ArrayLike) -> Array:
        """The values (*shape, ...) at one number or array per parameter."""
        arrays = np.broadcast_arrays(*arguments)
        values = [
            self._at(point)
            for point in zip(*(array.ravel() for array in arrays), strict=True)
        ]
        shape = next((value.shape for value in values if value is not None), ())
        values = [
            np.full(shape, np.nan) if value is None else value for value in values
        ]
        return np.moveaxis(np.array(values), 0, -1).reshape(shape + arrays[0].shape)

    def _at(self, point: tuple[float, ...]) -> Array | None:
        try:
            value = self.function(*point)
        except (ArithmeticError, ValueError) as error:
            # The wording of `math` depends on the version of Python.
            from_math = str(error).startswith(("math domain", "expected a"))
            if from_math or isinstance(error, ArithmeticError):
                return None
            raise
        try:
            plain = np.asarray(value)
        except ValueError:
            plain = np.asarray(None)
        if plain.dtype.kind in "fc":
            return plain
        return stack(value, shape_of(value), 1)[..., 0]


class Vectorised:
    """A function with one array argument per parameter, whose values are spot-checked.

    Some points of each batch are evaluated again alone, and the function is refused if
    their values differ. Its values are scalars, unless `checked` finds another shape.
    """

    def __init__(
        self, function: Callable[..., Any], what: str, names: tuple[str, ...]
    ) -> None:
        self.function = function
        self.what = what
        self.names = names
        self._shape: tuple[int, ...] = ()
        self._spot_checks: SpotChecks | None = None
        self._is_pointwise = isinstance(function, pointwise)
        self._watches_casts = not self._is_pointwise

    def __call__(self, theta: Array, roots: Array | None = None) -> Array:
        """The values (*shape, m) at points (p, m)."""
        return self._spot_checked(theta, self._batch(theta))

    def checked(self, theta: Array) -> Array:
        """The values at a first batch, whose length no axis of a value shares."""
        value = self._batch(theta)
        try:
            self._shape = shape_of(value, theta.shape[1])
        except ShapeError as error:
            raise self._misshapen(error) from None
        return self._spot_checked(theta, value)

    def _batch(self, theta: Array) -> Any:
        """What the function returns, with no fraction lost to np.vectorize."""
        if not self._watches_casts:
            return self._call(theta.astype(float))
        watched = WatchedArray.of(theta)
        try:
            value = self._call(watched)
        except InputError:  # perhaps it takes only plain arrays
            self._watches_casts = False
            return self._batch(theta)
        if self._spot_checks is None:
            self._watches_casts = bool(watched.casts)
        if not any(watched.casts):
            return value
        singles = [self._call(point[:, None].astype(float)) for point in theta.T]
        shape = shape_of(singles[0], 1) if self._spot_checks is None else self._shape
        return np.concatenate(
            [self._stack(each, shape, 1) for each in singles], axis=-1
        )

    def _call(self, arguments: Array) -> Any:
        """The function's value. It may overwrite the arguments."""
        try:
            return self.function(*arguments)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            remedy = "" if self._is_pointwise else REMEDY
            raise InputError(
                f"{self.what} raised {type(error).__name__} ({error}) when called as "
                f"f({', '.join(self.names)}). {remedy}".strip()
            ) from error

    def _stack(self, value: Any, shape: tuple[int, ...], count: int) -> Array:
        try:
            return stack(value, shape, count)
        except ShapeError as error:
            raise self._misshapen(error) from None

    def _misshapen(self, error: ShapeError) -> InputError:
        return InputError(f"The value of {self.what} {error}. {REMEDY}")

    def _alone(self, point: Array) -> Array:
        value = self._call(point[:, None].astype(float))
        return self._stack(value, self._shape, 1)[..., 0].copy()

    @np.errstate(all="ignore")
    def _spot_checked(self, theta: Array, value: Any) -> Array:
        values = self._stack(value, self._shape, theta.shape[1])
        if self._is_pointwise or theta.shape[1] < 2:
            return values
        self._spot_checks = self._spot_checks or SpotChecks(values)
        candidates = self._spot_checks.candidates(theta, values)
        if not candidates:
            return values
        if values.strides[-1]:
            values = values.copy()  # the function may reuse its array
        alone = np.stack([self._alone(theta[:, i]) for i in candidates], axis=-1)
        index = self._spot_checks.disagreement(alone, values[..., candidates])
        if index is not None:
            i = candidates[index[-1]]
            self._refuse(theta[:, i], alone[..., index[-1]], values[..., i], index[:-1])
        return values

    def _refuse(
        self, point: Array, alone: Array, batched: Array, entry: tuple[int, ...]
    ) -> NoReturn:
        found = f"{self.what} gives {alone[entry]:.6g} at {place(self.names, point)}"
        again = self._alone(point)
        if not np.array_equal(again, alone, equal_nan=True):
            raise InputError(
                f"{found}, and other values when called there again, so it is random "
                "or keeps a state. Draw any random numbers once, outside the function, "
                "and use the same ones at every point."
            )
        raise InputError(
            f"{found} alone but {batched[entry]:.6g} in a batch, so a point's value "
            "depends on the other points. Look for a sum, maximum, sort or `if` over a "
            "whole argument, np.vectorize without otypes=[float], or a solver whose "
            "tolerance needs lowering. Or wrap a function of floats in fp.pointwise(f)."
        )


def place(names: tuple[str, ...], point: Any, digits: int = 6) -> str:
    """A point for a message, such as "x=0.31, y=0.5"."""
    return ", ".join(
        f"{name}={value:.{digits}g}"
        for name, value in zip(names, np.ravel(point), strict=True)
    )
