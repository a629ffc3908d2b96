"""The parameter space Θ: what every domain offers, boxes, and products with a box."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from math import isqrt
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from femprior.arrays import Array
from femprior.domains.extrude import extrude
from femprior.domains.mesh import Mesh
from femprior.errors import InputError

ROUNDING = 8 * np.finfo(float).eps  # what a few operations may do to a coordinate, relatively
MAX_MESHED = 3  # parameters
MAX_COORDINATE = 1e100  # and 1/this is the least width: squares and volumes must not overflow

Data = Callable[..., Array]  # (theta (p, m), roots (m,) or None) -> (*shape, m)


class Domain(ABC):
    """A bounded parameter space Θ. `domain * box` adds parameters to it."""

    names: tuple[str | None, ...]
    is_box = False

    @property
    def dimension(self) -> int:
        """The number of parameters."""
        return len(self.names)

    @property
    @abstractmethod
    def bounds(self) -> Array:
        """The low and the high end (2, p) of each parameter."""

    @cached_property
    def moments(self) -> tuple[float, Array, Array]:
        """The measure, the centroid and the covariance."""
        return self._moments()

    @property
    def measure(self) -> float:
        """The length, area or volume."""
        return self.moments[0]

    @property
    def centroid(self) -> Array:
        """The mean (p,) of the uniform distribution."""
        return self.moments[1]

    @property
    def covariance(self) -> Array:
        """The covariance (p, p) of the uniform distribution."""
        return self.moments[2]

    @property
    def pieces(self) -> int:
        """The number of connected pieces."""
        return 1

    @property
    def data(self) -> Mapping[str, Data]:
        """The mesh file's point and cell data, as functions of θ and, if known, of its root cells."""
        return {}

    @property
    def factors(self) -> tuple["Domain | None", Array]:
        """The factor that is not a box, if any, and the ranges (2, q) of the axes that follow it."""
        return self, np.empty((2, 0))

    @cached_property
    def mesh(self) -> Mesh:
        """The unrefined mesh."""
        if self.dimension > MAX_MESHED:
            raise InputError(
                f"This method needs a mesh, and the domain has {self.dimension} parameters, where meshes "
                f"stop at {MAX_MESHED}. Fix some parameters, or solve for one target, which needs no mesh."
            )
        return self._mesh()

    def sample(self, count: int) -> Array:
        """Evenly spread interior points (p, count), the same on every call."""
        return self._spread(quasi_random(self.dimension + 1, count))

    def info(self) -> dict[str, Any]:
        """A summary in plain Python types."""
        return {
            "dimension": self.dimension,
            "cells": self.mesh.size if self.dimension <= MAX_MESHED else None,
            "measure": self.measure,
            "bounding_box": self.bounds.T.tolist(),
            "pieces": self.pieces,
            "groups": [],
            "data": list(self.data),
            "notes": [],
        }

    def __mul__(self, other: object) -> "Domain":
        if not isinstance(other, Domain):
            return NotImplemented
        if not other.is_box:
            raise InputError("Only a box or an interval can multiply a domain. Write domain * box, box last.")
        names = self.names + other.names
        if repeated := [name for name in other.names if name is not None and name in self.names]:
            raise InputError(f"Both factors have a parameter named {repeated[0]!r}. Rename one of them.")
        base, ranges = self.factors
        ranges = np.hstack([ranges, other.bounds])
        return Box(ranges, names) if base is None else Product(base, Box(ranges, names[base.dimension :]))

    def __repr__(self) -> str:
        ranges = " × ".join(f"({low:.6g}, {high:.6g})" for low, high in self.bounds.T)
        return f"<{type(self).__name__} of measure {self.measure:.6g} in {ranges}>"

    @abstractmethod
    def contains(self, theta: Array) -> Array:
        """Whether each point (p, m) lies in Θ or, to rounding, on its boundary."""

    @abstractmethod
    def _moments(self) -> tuple[float, Array, Array]: ...

    @abstractmethod
    def _mesh(self) -> Mesh: ...

    @abstractmethod
    def _spread(self, unit: Array) -> Array:
        """Points (p, m) of Θ, uniform if the points (p + 1, m) of the unit cube are."""


class Box(Domain):
    """One range for each parameter."""

    is_box = True

    def __init__(self, ranges: Array, names: tuple[str | None, ...]) -> None:
        self.ranges, self.names = ranges, names

    @property
    def bounds(self) -> Array:
        return self.ranges

    @property
    def factors(self) -> tuple[None, Array]:
        return None, self.ranges

    def contains(self, theta: Array) -> Array:
        low, high = self.ranges[:, :, None]
        slack = ROUNDING * np.maximum(-low, high)
        return ((theta >= low - slack) & (theta <= high + slack)).all(axis=0)

    def _moments(self) -> tuple[float, Array, Array]:
        widths = self.ranges[1] - self.ranges[0]
        with np.errstate(over="ignore"):  # hundreds of parameters
            return float(widths.prod()), self.ranges.mean(axis=0), np.diag(widths**2 / 12)

    def _mesh(self) -> Mesh:
        return extrude(None, self.ranges)

    def _spread(self, unit: Array) -> Array:
        low, high = self.ranges[:, :, None]
        return low + (high - low) * unit[: self.dimension]


class Product(Domain):
    """A domain times a box."""

    def __init__(self, base: Domain, box: Box) -> None:
        self.base, self.box, self.names = base, box, base.names + box.names

    @property
    def bounds(self) -> Array:
        return np.hstack([self.base.bounds, self.box.bounds])

    @property
    def pieces(self) -> int:
        return self.base.pieces

    @property
    def data(self) -> Mapping[str, Data]:
        return {name: partial(self._on_base, field) for name, field in self.base.data.items()}

    @property
    def factors(self) -> tuple[Domain, Array]:
        return self.base, self.box.ranges

    def contains(self, theta: Array) -> Array:
        p = self.base.dimension
        return self.base.contains(theta[:p]) & self.box.contains(theta[p:])

    def _on_base(self, field: Data, theta: Array, roots: Array | None = None) -> Array:
        return field(theta[: self.base.dimension], None if roots is None else roots % self.base.mesh.size)

    def _moments(self) -> tuple[float, Array, Array]:
        base, box = self.base, self.box
        covariance = block_diag(base.covariance, box.covariance)
        return base.measure * box.measure, np.append(base.centroid, box.centroid), covariance

    def _mesh(self) -> Mesh:
        return extrude(self.base.mesh, self.box.ranges)

    def _spread(self, unit: Array) -> Array:
        used = self.base.dimension + 1
        return np.vstack([self.base._spread(unit[:used]), self.box._spread(unit[used:])])


def quasi_random(dimension: int, count: int) -> Array:
    """Richtmyer's points frac(k √prime) in the open unit cube, as (dimension, count)."""
    multiples = _roots_of_primes(dimension) * np.arange(1, count + 1)
    return multiples - np.floor(multiples)


@cache
def _roots_of_primes(count: int) -> Array:
    candidates = range(2, 8 + count * (2 + count.bit_length()))  # the d-th prime is about d ln d
    primes = [k for k in candidates if all(k % j for j in range(2, isqrt(k) + 1))]
    return np.sqrt(primes[:count])[:, None]


def simplex_points(dimension: int, count: int) -> Array:
    """Such points in the reference simplex."""
    return np.diff(np.sort(quasi_random(dimension, count), axis=0), axis=0, prepend=0)


def real_array(value: object, what: str, example: str) -> Array:
    """Finite real numbers from the user."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "iufO" and np.isfinite(real := array.astype(float)).all():
            return real
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{what} must be finite and real, not {value!r:.80}. Write it like {example}.")


def require_extent(bounds: Array, what: str) -> None:
    """Refuse ends (2, p) between which floating point has no room to compute."""
    for low, high in bounds.T.tolist():
        reach, where = max(-low, high), f"{what} runs from {low!r} to {high!r}"
        if not low < high:
            raise InputError(f"{where}, so it is empty. The low end comes first, and must be lower.")
        if reach > MAX_COORDINATE or high - low < 1 / MAX_COORDINATE:
            raise InputError(f"{where}, past the limits 1e±100 on sizes. Use other units.")
        if high - low < 1000 * ROUNDING * reach:
            raise InputError(f"{where}, too narrow for floating point. Subtract the offset from it.")


def box(*ranges: Sequence[float], **named: Sequence[float]) -> Domain:
    """The box with one range (low, high) for each parameter: `box((0, 1), (2, 3))` or `box(gain=(1, 2))`."""
    names = (None,) * len(ranges) + tuple(named)
    if not names:
        raise InputError("A box needs at least one range. Write it like box((0, 1), (2, 3)).")
    ends = []
    for axis, (name, given) in enumerate(zip(names, [*ranges, *named.values()], strict=True)):
        what = f"The range of {name or f'parameter {axis + 1}'}"
        ends.append(real_array(given, what, "(0, 1)"))
        if ends[-1].shape != (2,):
            raise InputError(f"{what} is {given!r:.80}. Give one pair each, like box((0, 1), (2, 3)).")
        require_extent(ends[-1][:, None], what)
    return Box(np.transpose(ends), names)


def interval(a: float, b: float) -> Domain:
    """The interval from a to b."""
    return box((a, b))
