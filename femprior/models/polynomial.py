"""A function on an interval that equals a polynomial, to rounding."""

from collections.abc import Callable
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array

NODES = 49  # enough for six periods of a wave, or a normal curve with a sixteenth of the interval as its σ
WITNESSES = 2304  # as close together as the lattice on which quadrature looks for spikes
PANELS, PANEL_NODES = 16, 24  # witnesses lie alike in each panel, so that one small table serves them all
FEW_ENTRIES = 4  # a function with fewer gets more of them, as it gets more points in the search for jumps
JITTER = 0.25  # of their spacing, so that no wave has the same value at all of them
MISFIT, NOISE = 1e-13, 1e-15  # of each entry's own size, and of the largest
TAIL = 8  # the last coefficients of a series, whose sum stands for its error, ...
SAFETY = 16  # ... times this: noise in a slope lies mostly in the earlier ones


class Polynomial:
    """The interpolant of `values` (..., NODES) at the `nodes` (1, NODES), which are Chebyshev's."""

    def __init__(self, low: float, high: float, nodes: Array, values: Array) -> None:
        self.low, self.width, self.nodes, self.values = low, high - low, nodes, values
        self.rows = _real_rows(values)
        sizes = np.abs(self.rows).max(axis=1, keepdims=True)
        self.allowed = MISFIT * sizes + NOISE * sizes.max()

    @classmethod
    def of(cls, f: Callable[[Array], Array], low: float, high: float, size: int) -> "Polynomial | None":
        """That of f (1, m) -> (..., m), of `size` entries, if f equals it all over the interval."""
        unit, to_panels, to_witnesses = _witnesses(WITNESSES * ceil(FEW_ENTRIES / size))
        theta = np.minimum(low + (high - low) * unit, high)[None]
        values = f(theta)
        found = cls(low, high, theta[:, :NODES].copy(), values[..., :NODES].copy())
        misfit = ((found.rows @ to_panels).reshape(-1, PANEL_NODES) @ to_witnesses).reshape(
            len(found.rows), -1
        )
        misfit -= _real_rows(values)[:, NODES:]
        worst = np.abs(misfit, out=misfit).max(axis=1, keepdims=True)
        return found if ((worst <= found.allowed) & (found.allowed < np.inf)).all() else None

    def basis(self, theta: Array) -> Array:
        """Lagrange's polynomials (NODES, m) at points (1, m)."""
        return _basis(NODES, (theta[0] - self.low) / self.width)

    def equals(self, values: Array, basis: Array) -> Array:
        """Whether it has these values (..., m) at each of the points of a `basis`."""
        misfit = self.rows @ basis
        misfit -= _real_rows(values)
        return np.asarray((np.abs(misfit, out=misfit) <= self.allowed).all(axis=0))

    @property
    def slopes(self) -> Array:
        """The derivative (1, ..., NODES) at the nodes."""
        return ((self.values - self.values[..., :1]) @ _rule(NODES).derivative / self.width)[None]

    @staticmethod
    def error(nodal: Array) -> float:
        """About how far another function lies from its interpolant, given its values at the nodes."""
        return SAFETY * float(np.abs(nodal @ _rule(NODES).tail).sum())


def _real_rows(values: Array) -> Array:
    rows = values.reshape(-1, values.shape[-1])
    return np.concatenate([rows.real, rows.imag]) if rows.dtype == complex else rows


class _Rule(NamedTuple):
    nodes: Array  # (count, 1), in [0, 1]
    weights: Array  # (count, 1), of the barycentric formula
    derivative: Array  # from values to slopes
    tail: Array  # from values to the last coefficients


@cache
def _rule(count: int) -> _Rule:
    """After Berrut and Trefethen, "Barycentric Lagrange interpolation"."""
    steps = np.arange(count)[:, None]
    angles = np.pi * (steps + 0.5) / count
    nodes, weights = np.sin(angles / 2) ** 2, (-1) ** steps * np.sin(angles)
    derivative = weights / weights.T / (nodes.T - nodes + np.diag(np.full(count, np.inf)))
    derivative -= np.diag(derivative.sum(axis=0))
    return _Rule(nodes, weights, derivative, 2 / count * np.cos(angles * np.arange(count - TAIL, count)))


def _basis(count: int, unit: Array) -> Array:
    terms = unit - _rule(count).nodes
    terms += 1e-200  # a point may be a node
    np.divide(_rule(count).weights, terms, out=terms)
    terms *= 1 / terms.sum(axis=0)
    return terms


@cache
def _witnesses(count: int) -> tuple[Array, Array, Array]:
    """Points of [0, 1]: the nodes, and then the witnesses, which include both ends.

    Also the maps from values at the nodes to those at each panel's nodes, and from these to its witnesses.
    """
    each, starts = count // PANELS, np.arange(PANELS)[:, None]
    steps = np.arange(1, each)
    own = np.concatenate([[0], (steps + JITTER * (steps * np.sqrt(2) % 1 - 0.5)) / each, [1]])
    to_panels = _basis(NODES, (starts + _rule(PANEL_NODES).nodes.T).ravel() / PANELS)
    return np.append(_rule(NODES).nodes, (starts + own) / PANELS), to_panels, _basis(PANEL_NODES, own)
