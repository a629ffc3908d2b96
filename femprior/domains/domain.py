"""The parameter space Θ: what every domain offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TypedDict

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, wrapped
from femprior.domains.sampling import quasi_random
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

    Make one with `interval`, `box`, `circle`, `ball`, `polygon` or `read_mesh`. The
    products ``domain * box`` and ``domain * circle`` add parameters to it.

    Attributes
    ----------
    names : tuple of str or None
        The name of each parameter, where `box` has given it one.
    periodic : (p,) ndarray of bool
        Whether each parameter lies on a `circle`.
    is_box : bool
        Whether Θ is a product of intervals and circles.

    Examples
    --------
    >>> import femprior as fp
    >>> cylinder = fp.ball((0, 0), 1) * fp.box(height=(0, 2))
    >>> cylinder.names
    (None, None, 'height')
    """

    names: tuple[str | None, ...]
    periodic: Array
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
            A box, an interval or a circle. Its parameters come last.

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
        return other._behind(self)

    def __repr__(self) -> str:
        kinds = np.where(self.periodic, "circle", "")
        ranges = " × ".join(map("{}({:.6g}, {:.6g})".format, kinds, *self.bounds))
        return f"<{type(self).__name__} of measure {self.measure:.6g} in {ranges}>"

    @abstractmethod
    def contains(self, theta: Array) -> Array:
        """Whether each point lies in Θ or, to rounding, on its boundary.

        An angle must lie between the ends of its circle; see `wrap`.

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

    def wrap(self, theta: Array) -> Array:
        """The points, with each angle moved by whole turns between its circle's ends.

        Parameters
        ----------
        theta : (p, ...) ndarray

        Returns
        -------
        (p, ...) ndarray

        Examples
        --------
        >>> import femprior as fp
        >>> import numpy as np
        >>> fp.circle(0, 360).wrap(np.array([[-10.0, 725.0]])).tolist()
        [[350.0, 5.0]]
        """
        if not self.periodic.any():
            return theta
        return wrapped(theta, self.bounds, self.periodic)

    def difference(self, a: Array, b: Array) -> Array:
        """a − b, with each angle taken the short way round.

        Parameters
        ----------
        a, b : (p, ...) ndarray

        Returns
        -------
        (p, ...) ndarray

        Examples
        --------
        >>> import femprior as fp
        >>> import numpy as np
        >>> fp.circle(0, 360).difference(np.array([5.0]), np.array([355.0])).tolist()
        [10.0]
        """
        half = np.ptp(self.bounds, axis=0) / 2
        return wrapped(a - b, np.array([-half, half]), self.periodic)

    def project(self, theta: Array, margin: float = 0.0) -> Array:
        """The nearest points of Θ. Angles are wrapped.

        Parameters
        ----------
        theta : (p, m) ndarray
        margin : float
            A point from outside is put inside by about this share of Θ's width.

        Returns
        -------
        (p, m) ndarray

        Examples
        --------
        >>> import femprior as fp
        >>> import numpy as np
        >>> fp.ball((0, 0), 1).project(np.array([[3.0], [4.0]])).round(6).tolist()
        [[0.6], [0.8]]
        """
        moved = np.array(theta, float)
        outside = ~self.contains(moved)
        if outside.any():
            moved[:, outside] = self.nearest_boundary(moved[:, outside], margin)[0]
        return moved

    # The members below are not part of the public interface.

    def nearest_boundary(
        self, theta: Array, margin: float = 0.0
    ) -> tuple[Array, Array]:
        """The nearest places on the boundary of a base, and outward normals there.

        All arrays are (p, m), and `margin` is as in `project`.
        """
        raise NotImplementedError

    def _behind(self, first: "Domain") -> "Domain":
        """The product first × self."""
        raise InputError(
            "Only a box, an interval or a circle can multiply a domain. Write "
            "domain * box, box last."
        )

    @abstractmethod
    def _moments(self) -> tuple[float, Array, Array]: ...

    @abstractmethod
    def _mesh(self) -> Mesh: ...

    @abstractmethod
    def _from_cube(self, cube: Array) -> Array:
        """Map uniform points (p + 1, m) of the unit cube to uniform ones of Θ."""
