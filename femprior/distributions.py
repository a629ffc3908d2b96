"""The forms of a result's prior: a density on a mesh or a curve, or point masses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.function import Function

# A cell is a sliver if it has less than this share of the volume around most of its
# vertices.
SLIVER = 2e-3

Profile = Callable[[Array], Array]
"""A scalar function that goes with a prior, from points (p, m) of Θ to values (m,)."""


@dataclass(frozen=True, eq=False)
class ModelProfile:
    """A profile that calls the user's model. Pictures ask it for fewer points.

    Attributes
    ----------
    function : callable
    cost : int
        Of one value, in operations on one entry of an array.
    """

    function: Profile
    cost: int

    def __call__(self, theta: Array) -> Array:
        return self.function(theta)


def at_coordinates(
    profile: Profile, dimension: int, coordinates: tuple[ArrayLike, ...]
) -> Array:
    """The values at one number or array per parameter, broadcast. NaN gives NaN."""
    if len(coordinates) != dimension:
        raise InputError(
            f"The prior takes {dimension} argument(s), a number or an array for each "
            f"parameter, but got {len(coordinates)}. To pass a point or an array of "
            "shape (p, m), write *points."
        )
    try:
        given = np.array(np.broadcast_arrays(*coordinates))
        theta = given.astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The coordinates must be real and broadcast to one shape: {error}"
        ) from None
    finite = np.isfinite(theta).all(axis=0)
    values = np.where(np.isnan(theta).any(axis=0), np.nan, 0.0)
    if finite.any():
        points = theta.reshape(dimension, -1).compress(finite.ravel(), axis=1)
        values[finite] = profile(points)
    return values[()]


@dataclass(frozen=True, eq=False)
class PointMasses:
    """A discrete prior.

    Attributes
    ----------
    points : ndarray of shape (p, m)
        Where the masses lie.
    weights : ndarray of shape (m,)
        The mass of each point.
    outline : Mesh or None
        A mesh of Θ, on which the prior's profiles are drawn and saved.
    overlaps : ndarray of shape (m, m) or None
        How alike the data of all n observations are at each pair of points: 1 if they
        have the same distribution, and 0 if they can never be confused.

    Examples
    --------
    >>> masses = PointMasses(np.array([[0.0, 2.0]]), np.array([0.25, 0.75]))
    >>> masses.peak
    array([2.])
    """

    points: Array
    weights: Array
    outline: Mesh | None = None
    overlaps: Array | None = None

    @property
    def peak(self) -> Array:
        """The heaviest point."""
        return self.points[:, self.weights.argmax()]

    def __call__(self, *theta: ArrayLike) -> NoReturn:
        raise InputError(
            "This prior consists of point masses, so it has no density. "
            "Use result.prior.points and result.prior.weights."
        )


@dataclass(frozen=True, eq=False, repr=False)
class MeshPrior:
    """The density ψ² on a mesh. Call it with one number or array per parameter.

    Attributes
    ----------
    psi : Function
        The square root of the density.
    mode : ndarray of shape (p,) or None
        Where the density is largest, if that is known already.
    boundary : PointMasses or None
        A summary of the mass on the boundary itself. That mass is part of ψ².
    layer : ndarray of bool or None
        The very thin cells that hold the mass on the boundary.

    Examples
    --------
    >>> import femprior as fp
    >>> prior = fp.solve(fp.Problem(fp.interval(0, 2), fisher=1)).prior
    >>> prior([0.5, 1, 3]).round(1)
    array([0.5, 1. , 0. ])
    """

    psi: Function
    mode: Array | None = None
    boundary: PointMasses | None = None
    layer: Array | None = None

    @property
    def outline(self) -> Mesh:
        """The mesh of Θ."""
        return self.psi.mesh

    @property
    def boundary_mass(self) -> float:
        """The probability of the boundary of Θ."""
        return 0.0 if self.boundary is None else float(self.boundary.weights.sum())

    @cached_property
    def peak(self) -> Array:
        """The mode, or the heaviest boundary point if the boundary holds most mass."""
        if self.mode is not None:
            return np.asarray(self.mode, float)
        if self.boundary and self.boundary_mass > 0.5:
            return self.boundary.peak
        return interior_psi(self).peak()

    def __call__(self, *theta: ArrayLike) -> Array:
        """The density at one number or array per parameter; 0 outside Θ."""
        return at_coordinates(self.psi, self.outline.dimension, theta) ** 2

    def __repr__(self) -> str:
        return f"<density on {self.outline.size} cells of order {self.psi.order}>"


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """A prior that lives on the curve θ(s), sampled at ascending values of s.

    Attributes
    ----------
    points : ndarray of shape (p, m)
        θ(s).
    s : ndarray of shape (m,)
        The curve's parameter.
    density : ndarray of shape (m,)
        The prior per unit of s.
    potential : ndarray of shape (m,) or None
        n·M at the points.
    psi : Function
        The square root of the density, on a mesh in s.
    outline : Mesh or None
        A mesh of Θ, for up to three parameters.
    bounds : ndarray of shape (2, p)
        The box around Θ.
    end_masses : tuple of float
        The mass at each end of the curve. It is part of the density.
    layer : ndarray of bool or None
        The very thin cells that hold the mass at the ends.
    bias : ndarray of shape (m,) or None
        The profile of that name at the points.

    Examples
    --------
    >>> import femprior as fp
    >>> curve = fp.solve(fp.Problem(fp.ball((0, 5), 1), fisher=1, target="x")).curve
    >>> curve.points[0, [0, -1]].round(1)
    array([-1.,  1.])
    """

    points: Array
    s: Array
    density: Array
    potential: Array | None
    psi: Function
    outline: Mesh | None
    bounds: Array
    end_masses: tuple[float, float] = (0.0, 0.0)
    layer: Array | None = None
    bias: Array | None = None

    @property
    def boundary_mass(self) -> float:
        """The probability of the two ends."""
        return float(sum(self.end_masses))

    def with_bias(self, profiles: Mapping[str, Profile]) -> "Curve":
        """The curve with `bias` filled in, if there is one."""
        if self.bias is not None or "bias" not in profiles:
            return self
        return replace(self, bias=profiles["bias"](self.points))

    @cached_property
    def peak(self) -> Array:
        """The mode along the curve, or the heavier end if the ends hold most mass."""
        if self.boundary_mass > 0.5:
            return self.points[:, 0 if self.end_masses[0] >= self.end_masses[1] else -1]
        return self.at(interior_psi(self).peak())[:, 0]

    def at(self, s: Array) -> Array:
        """Points of the curve, on straight lines between its samples.

        Parameters
        ----------
        s : ndarray of shape (m,)

        Returns
        -------
        ndarray of shape (p, m)

        Examples
        --------
        >>> import femprior as fp
        >>> disc = fp.Problem(fp.ball((3, 5), 1), fisher=1, target="x")
        >>> curve = fp.solve(disc).curve
        >>> curve.at(curve.s[:1]).round(1).tolist()
        [[2.0], [5.0]]
        """
        rows = []
        for row, low, high in zip(self.points, *self.bounds, strict=True):
            # A step across nearly all of Θ passes the cut of a circle.
            width = high - low
            unwrapped = np.unwrap(row, discont=0.9 * width, period=width)
            x = np.interp(s, self.s, unwrapped)
            rows.append(x if (unwrapped == row).all() else low + (x - low) % width)
        return np.array(rows)

    def __call__(self, *theta: ArrayLike) -> NoReturn:
        raise InputError(
            "This prior lives on a curve, so it has no density on the whole parameter "
            "space. Use result.curve.points and result.curve.density."
        )

    def __repr__(self) -> str:
        shape = self.points.shape
        return f"<density along a curve: points {shape}, s, density, end_masses>"


def interior_psi(prior: MeshPrior | Curve) -> Function:
    """ψ without the layer that stands for mass on the boundary.

    Cutting that layer leaves slivers that reach inward. ψ is erratic in them, since
    they hold next to no mass, so there it takes the level of the cells around.
    """
    if prior.layer is None:
        return prior.psi
    mesh = prior.psi.mesh
    values = prior.psi.values * ~prior.layer[:, None]
    volumes = mesh.flat_volumes() * ~prior.layer
    around, amounts = (
        np.bincount(mesh.cells.ravel(), np.tile(weights, len(mesh.cells)))[mesh.cells]
        for weights in (volumes, volumes * values.mean(axis=1))
    )
    slivers = (volumes < SLIVER * np.median(around, axis=0)) & ~prior.layer
    values[slivers] = (amounts[:, slivers] / around[:, slivers]).mean(axis=0)[:, None]
    return replace(prior.psi, values=values)


Distribution = MeshPrior | Curve | PointMasses
