"""The parameter space Θ: what every domain offers, boxes, and products with a box."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from math import isqrt
from typing import TypedDict

import numpy as np
from scipy.linalg import block_diag

from femprior.arrays import Array
from femprior.domains.extrude import extrude
from femprior.domains.mesh import ROUNDING, Mesh
from femprior.domains.validation import real_array, require_extent
from femprior.errors import InputError

MAX_MESHED = 3  # the most parameters that a mesh can have

# A table on a mesh: from θ (p, m) and, if known, its roots (m,), to values (..., m).
Data = Callable[..., Array]


class Info(TypedDict, total=False):
    """The entries of `Domain.info`."""

    dimension: int
    cells: int | None
    measure: float
    bounding_box: list[list[float]]
    pieces: int
    groups: list[str]
    data: list[str]
    notes: list[str]
    simplices: int
    curved_simplices: int
    cell_types: dict[str, int]


class Domain(ABC):
    """A bounded parameter space Θ of p parameters.

    Make one with `interval`, `box`, `ball`, `polygon` or `read_mesh`. The product
    ``domain * box`` adds parameters to it.

    Attributes
    ----------
    names : tuple of str or None
        The name of each parameter, where `box` has given it one.
    is_box : bool
        Whether Θ is an interval or a product of intervals.

    Examples
    --------
    >>> import femprior as fp
    >>> cylinder = fp.ball((0, 0), 1) * fp.box(height=(0, 2))
    >>> cylinder.names
    (None, None, 'height')
    """

    names: tuple[str | None, ...]
    is_box = False

    @property
    def dimension(self) -> int:
        """The number of parameters, p.

        Returns
        -------
        int

        Examples
        --------
        >>> import femprior as fp
        >>> fp.ball((0, 0), 1).dimension
        2
        """
        return len(self.names)

    @property
    @abstractmethod
    def bounds(self) -> Array:
        """The bounding box.

        Returns
        -------
        (2, p) ndarray
            The low ends of the parameters, then their high ends.

        Examples
        --------
        >>> import femprior as fp
        >>> fp.ball((0, 5), 1).bounds.tolist()
        [[-1.0, 4.0], [1.0, 6.0]]
        """

    @cached_property
    def moments(self) -> tuple[float, Array, Array]:
        """The measure of Θ, and the moments of the uniform distribution on it.

        Returns
        -------
        measure : float
        centroid : (p,) ndarray
        covariance : (p, p) ndarray

        Examples
        --------
        >>> import femprior as fp
        >>> fp.interval(0, 6).moments
        (6.0, array([3.]), array([[3.]]))
        """
        return self._moments()

    @property
    def measure(self) -> float:
        """The length, area or volume.

        Returns
        -------
        float

        Examples
        --------
        >>> import femprior as fp
        >>> fp.box((0, 2), (0, 3)).measure
        6.0
        """
        return self.moments[0]

    @property
    def centroid(self) -> Array:
        """The mean of the uniform distribution on Θ.

        Returns
        -------
        (p,) ndarray

        Examples
        --------
        >>> import femprior as fp
        >>> fp.box((0, 2), (0, 3)).centroid.tolist()
        [1.0, 1.5]
        """
        return self.moments[1]

    @property
    def covariance(self) -> Array:
        """The covariance of the uniform distribution on Θ.

        Returns
        -------
        (p, p) ndarray

        Examples
        --------
        >>> import femprior as fp
        >>> fp.ball((0, 0), 2).covariance.tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return self.moments[2]

    @property
    def pieces(self) -> int:
        """The number of connected pieces. Cells that share only a corner are apart.

        Returns
        -------
        int

        Examples
        --------
        >>> import femprior as fp
        >>> fp.interval(0, 1).pieces
        1
        """
        return 1

    @property
    def data(self) -> Mapping[str, Data]:
        """The point data and cell data of a mesh file.

        Returns
        -------
        mapping of str to callable
            Under its name in formulas, each array as a function from points (p, m) to
            values (..., m). The values are NaN outside Θ.

        Examples
        --------
        >>> import femprior as fp
        >>> import meshio, numpy as np
        >>> line = meshio.Mesh([[0.0], [2.0]], [("line", [[0, 1]])], {"F": [1, 5]})
        >>> fp.read_mesh(line).data["F"](np.array([[1.0]]))
        array([3.])
        """
        return {}

    @property
    def factors(self) -> tuple["Domain | None", Array]:
        """Θ as the product of a base and a box.

        Returns
        -------
        base : Domain or None
            The factor that is not a box, if there is one.
        ranges : (2, q) ndarray
            The low and the high ends of the q parameters that follow it.

        Examples
        --------
        >>> import femprior as fp
        >>> base, ranges = (fp.ball((0, 0), 1) * fp.interval(3, 4)).factors
        >>> base.dimension, ranges.tolist()
        (2, [[3.0], [4.0]])
        """
        return self, np.empty((2, 0))

    @cached_property
    def mesh(self) -> Mesh:
        """The unrefined simplex mesh. It exists for up to three parameters.

        Returns
        -------
        Mesh

        Examples
        --------
        >>> import femprior as fp
        >>> fp.box((0, 1), (0, 1)).mesh.size
        8
        """
        if self.dimension > MAX_MESHED:
            raise InputError(
                f"This method needs a mesh, and the domain has {self.dimension} "
                f"parameters, where meshes stop at {MAX_MESHED}. Fix some parameters, "
                "or solve for one target, which needs no mesh."
            )
        return self._mesh()

    def sample(self, count: int) -> Array:
        """Evenly spread (quasi-random) points of Θ, the same on every call.

        Parameters
        ----------
        count : int
            The number of points.

        Returns
        -------
        (p, count) ndarray

        Examples
        --------
        >>> import femprior as fp
        >>> fp.ball((0, 0), 1).sample(100).shape
        (2, 100)
        """
        return self._from_cube(quasi_random(self.dimension + 1, count))

    def info(self) -> Info:
        """A summary in plain Python types, as ``femprior info`` prints it.

        Returns
        -------
        dict
            It has ``dimension``, ``cells``, ``measure``, ``bounding_box``, ``pieces``,
            the names of the ``groups`` and ``data``, and ``notes`` on what was merged
            or dropped. A mesh that was read adds ``cell_types``, ``simplices`` and
            ``curved_simplices``.

        Examples
        --------
        >>> import femprior as fp
        >>> fp.interval(2, 5).info()["bounding_box"]
        [[2.0, 5.0]]
        """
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
        """The Cartesian product with a box.

        Parameters
        ----------
        other : Domain
            A box or an interval. Its parameters come last.

        Returns
        -------
        Domain

        Examples
        --------
        >>> import femprior as fp
        >>> (fp.interval(0, 2) * fp.interval(0, 3)).measure
        6.0
        """
        if not isinstance(other, Domain):
            return NotImplemented
        if not other.is_box:
            fault = "Only a box or an interval can multiply a domain."
            raise InputError(f"{fault} Write domain * box, box last.")
        for name in other.names:
            if name is not None and name in self.names:
                fault = f"Both factors have a parameter named {name!r}."
                raise InputError(f"{fault} Rename one of them.")
        names = self.names + other.names
        base, ranges = self.factors
        ranges = np.hstack([ranges, other.bounds])
        if base is None:
            return Box(ranges, names)
        return Product(base, Box(ranges, names[base.dimension :]))

    def __repr__(self) -> str:
        ranges = " × ".join(f"({low:.6g}, {high:.6g})" for low, high in self.bounds.T)
        return f"<{type(self).__name__} of measure {self.measure:.6g} in {ranges}>"

    @abstractmethod
    def contains(self, theta: Array) -> Array:
        """Whether each point lies in Θ or, to rounding, on its boundary.

        Parameters
        ----------
        theta : (p, m) ndarray
            One point in each column.

        Returns
        -------
        (m,) ndarray of bool

        Examples
        --------
        >>> import femprior as fp
        >>> import numpy as np
        >>> fp.interval(0, 1).contains(np.array([[0.5, 1.0, 1.5]])).tolist()
        [True, True, False]
        """

    @abstractmethod
    def _moments(self) -> tuple[float, Array, Array]: ...

    @abstractmethod
    def _mesh(self) -> Mesh: ...

    @abstractmethod
    def _from_cube(self, cube: Array) -> Array:
        """Map uniform points (p + 1, m) of the unit cube to uniform ones of Θ."""


class Box(Domain):
    """One range for each parameter."""

    is_box = True

    def __init__(self, ranges: Array, names: tuple[str | None, ...]) -> None:
        self.ranges = ranges
        self.names = names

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
        with np.errstate(over="ignore"):  # there may be hundreds of parameters
            measure = float(widths.prod())
        return measure, self.ranges.mean(axis=0), np.diag(widths**2 / 12)

    def _mesh(self) -> Mesh:
        return extrude(None, self.ranges)

    def _from_cube(self, cube: Array) -> Array:
        low, high = self.ranges[:, :, None]
        return low + (high - low) * cube[: self.dimension]


class Product(Domain):
    """A domain times a box."""

    def __init__(self, base: Domain, box: Box) -> None:
        self.base = base
        self.box = box
        self.names = base.names + box.names

    @property
    def bounds(self) -> Array:
        return np.hstack([self.base.bounds, self.box.bounds])

    @property
    def pieces(self) -> int:
        return self.base.pieces

    @property
    def data(self) -> Mapping[str, Data]:
        return {
            name: partial(self._on_base, field)
            for name, field in self.base.data.items()
        }

    @property
    def factors(self) -> tuple[Domain, Array]:
        return self.base, self.box.ranges

    def contains(self, theta: Array) -> Array:
        p = self.base.dimension
        return self.base.contains(theta[:p]) & self.box.contains(theta[p:])

    def _on_base(self, field: Data, theta: Array, roots: Array | None = None) -> Array:
        if roots is not None:
            roots = roots % self.base.mesh.size
        return field(theta[: self.base.dimension], roots)

    def _moments(self) -> tuple[float, Array, Array]:
        measure = self.base.measure * self.box.measure
        centroid = np.append(self.base.centroid, self.box.centroid)
        return measure, centroid, block_diag(self.base.covariance, self.box.covariance)

    def _mesh(self) -> Mesh:
        return extrude(self.base.mesh, self.box.ranges)

    def _from_cube(self, cube: Array) -> Array:
        used = self.base.dimension + 1
        return np.vstack(
            [self.base._from_cube(cube[:used]), self.box._from_cube(cube[used:])]
        )


def quasi_random(dimension: int, count: int) -> Array:
    """Points (dimension, count) of low discrepancy in the open unit cube.

    They are the Kronecker sequence frac(k √prime) of Richtmyer, "The evaluation of
    definite integrals, and a quasi-Monte-Carlo method based on the properties of
    algebraic numbers".
    """
    multiples = _roots_of_primes(dimension) * np.arange(1, count + 1)
    return multiples - np.floor(multiples)


@cache
def _roots_of_primes(count: int) -> Array:
    # The d-th prime is about d ln d.
    candidates = range(2, 8 + count * (2 + count.bit_length()))
    primes = [k for k in candidates if all(k % j for j in range(2, isqrt(k) + 1))]
    return np.sqrt(primes[:count])[:, None]


def cube_to_simplex(cube: Array) -> Array:
    """Map uniform points (p, m) of the unit cube to uniform reference points."""
    return np.diff(np.sort(cube, axis=0), axis=0, prepend=0)


def simplex_points(dimension: int, count: int) -> Array:
    """Quasi-random points (dimension, count) in the reference simplex."""
    return cube_to_simplex(quasi_random(dimension, count))


def box(*ranges: Sequence[float], **named: Sequence[float]) -> Domain:
    """The box with one range for each parameter.

    Parameters
    ----------
    *ranges : (float, float)
        The low and the high end of each parameter that has no name.
    **named : (float, float)
        The same for further parameters, which formulas call by these names.

    Returns
    -------
    Domain

    Examples
    --------
    >>> import femprior as fp
    >>> fp.box((0, 1), (2, 4)).measure
    2.0
    >>> fp.box(angle=(0, 90), gain=(1, 2)).names
    ('angle', 'gain')
    """
    names = (None,) * len(ranges) + tuple(named)
    example = "box((0, 1), (2, 3))"
    if not names:
        raise InputError(f"A box needs at least one range. Write it like {example}.")
    ends = []
    for axis, given in enumerate([*ranges, *named.values()]):
        what = f"The range of {names[axis] or f'parameter {axis + 1}'}"
        pair = real_array(given, what, "(0, 1)")
        if pair.shape != (2,):
            raise InputError(
                f"{what} is {given!r:.80}. Give one pair each, like {example}."
            )
        require_extent(pair[:, None], what)
        ends.append(pair)
    return Box(np.transpose(ends), names)


def interval(a: float, b: float) -> Domain:
    """The interval from a to b, for a single parameter.

    Parameters
    ----------
    a, b : float
        The low and the high end.

    Returns
    -------
    Domain

    Examples
    --------
    >>> import femprior as fp
    >>> fp.interval(-1, 2).measure
    3.0
    """
    return box((a, b))
