"""Intervals, circles and their products, alone or behind another domain."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from femprior.arrays import Array
from femprior.domains.domain import Data, Domain
from femprior.domains.extrude import extrude
from femprior.domains.mesh import ROUNDING, Mesh
from femprior.domains.validation import real_array, require_extent
from femprior.errors import InputError


class Box(Domain):
    """One range for each parameter. The ends of a periodic range are the same point."""

    is_box = True

    def __init__(
        self, ranges: Array, names: tuple[str | None, ...], periodic: Array
    ) -> None:
        self.ranges = ranges
        self.names = names
        self.periodic = periodic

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

    def project(self, theta: Array, margin: float = 0.0) -> Array:
        low, high = self.ranges[:, :, None]
        inset = margin * (high - low) * ~self.periodic[:, None]
        return self.wrap(theta).clip(low + inset, high - inset)

    def _moments(self) -> tuple[float, Array, Array]:
        widths = self.ranges[1] - self.ranges[0]
        with np.errstate(over="ignore"):  # there may be hundreds of parameters
            measure = float(widths.prod())
        return measure, self.ranges.mean(axis=0), np.diag(widths**2 / 12)

    def _mesh(self) -> Mesh:
        return extrude(None, self.ranges, self.periodic)

    def _from_cube(self, cube: Array) -> Array:
        low, high = self.ranges[:, :, None]
        return low + (high - low) * cube[: self.dimension]

    def _behind(self, first: Domain) -> Domain:
        for name in self.names:
            if name is not None and name in first.names:
                fault = f"Both factors have a parameter named {name!r}."
                raise InputError(f"{fault} Rename one of them.")
        names = first.names + self.names
        bounds = np.hstack([first.bounds, self.bounds])
        periodic = np.append(first.periodic, self.periodic)
        return with_ranges(first.factors[0], bounds, names, periodic)


class Product(Domain):
    """A domain times a box."""

    def __init__(self, base: Domain, box: Box) -> None:
        self.base = base
        self.box = box
        self.names = base.names + box.names
        self.periodic = np.append(base.periodic, box.periodic)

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

    def project(self, theta: Array, margin: float = 0.0) -> Array:
        p = self.base.dimension
        return np.vstack(
            [self.base.project(theta[:p], margin), self.box.project(theta[p:], margin)]
        )

    def _on_base(self, field: Data, theta: Array, roots: Array | None = None) -> Array:
        if roots is not None:
            roots = roots % self.base.mesh.size
        return field(theta[: self.base.dimension], roots)

    def _moments(self) -> tuple[float, Array, Array]:
        measure = self.base.measure * self.box.measure
        centroid = np.append(self.base.centroid, self.box.centroid)
        return measure, centroid, block_diag(self.base.covariance, self.box.covariance)

    def _mesh(self) -> Mesh:
        return extrude(self.base.mesh, self.box.ranges, self.periodic)

    def _from_cube(self, cube: Array) -> Array:
        used = self.base.dimension + 1
        return np.vstack(
            [self.base._from_cube(cube[:used]), self.box._from_cube(cube[used:])]
        )


def with_ranges(
    base: Domain | None, bounds: Array, names: tuple[str | None, ...], periodic: Array
) -> Domain:
    """The base times the ranges in `bounds` (2, p) that come after its own."""
    d = 0 if base is None else base.dimension
    last = Box(bounds[:, d:], names[d:], periodic[d:])
    return last if base is None else Product(base, last)


def unrolled(domain: Domain) -> Domain:
    """The domain with two turns of the line in place of each circle.

    Every point of a circle then has a copy that is half a turn or more from both ends.
    """
    if not domain.periodic.any():
        return domain
    half_turns = np.ptp(domain.bounds, axis=0) * domain.periodic / 2
    bounds = domain.bounds + np.outer([-1, 1], half_turns)
    plain = np.zeros(domain.dimension, bool)
    return with_ranges(domain.factors[0], bounds, domain.names, plain)


def recut(domain: Domain, lows: Array) -> Domain:
    """The same domain, with each circle cut at its entry of `lows` (p,)."""
    bounds = domain.bounds + (lows - domain.bounds[0]) * domain.periodic
    return with_ranges(domain.factors[0], bounds, domain.names, domain.periodic)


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
    return _box(ranges, named, periodic=False)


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


def circle(*ends: float | Sequence[float], **named: Sequence[float]) -> Domain:
    """A periodic parameter, such as a phase: its two ends are the same point.

    As a target, its error is the chord (L/π) sin(πδ/L), for a period L and a
    difference δ. That is δ itself for small errors, and never more than δ taken the
    short way round. The model and all other targets must be periodic in it.

    Parameters
    ----------
    *ends : float
        The low and the high end of one period. Where it begins makes no difference.
    **named : (float, float)
        The same, under the name by which formulas call the parameter. Several
        periods make a torus.

    Returns
    -------
    Domain

    Examples
    --------
    With a constant F, the bound on a phase is 1 / (nF + 1).

    >>> import femprior as fp
    >>> from math import pi
    >>> round(fp.solve(fp.Problem(fp.circle(-pi, pi), fisher=1, n=9)).bound, 4)
    0.1
    >>> (fp.circle(phase=(-pi, pi)) * fp.box(gain=(1, 2))).periodic.tolist()
    [True, False]
    """
    if not ends and not named:
        raise InputError("A circle needs a period. Write it like circle(-pi, pi).")
    ranges = [ends] if ends and np.isscalar(ends[0]) else ends
    return _box(ranges, named, periodic=True)


def _box(ranges: Sequence[object], named: Mapping[str, object], periodic: bool) -> Box:
    names = (None,) * len(ranges) + tuple(named)
    example = "circle(-pi, pi)" if periodic else "box((0, 1), (2, 3))"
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
    return Box(np.transpose(ends), names, np.full(len(names), periodic))
