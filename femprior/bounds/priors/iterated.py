"""Integrals over θ whose integrand jumps where θ + h leaves the prior's support.

They are iterated, one parameter inside the next, on any domain. Along the innermost,
the ends of the support and of its shifted copies are found first, so that even the thin
strip left by a tiny shift has a panel of its own.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.prior import Prior
from femprior.bounds.priors.support import Support
from femprior.models.base import in_batches
from femprior.models.panels import Panels, integrate

# These limits go by dimension, since the work is the product over the axes.
# An integral with more unconverged panels than this is left as it is.
MOST_PANELS = {1: 256, 2: 24, 3: 4}
# How often a panel may be divided.
MOST_DIVISIONS = {1: 48, 2: 16, 3: 1}
# About how many nodes an axis starts with.
FIRST_NODES = {1: 10_000, 2: 120, 3: 56}


class IteratedQuadrature:
    """Adaptive quadrature for integrands that hold π(θ + h) for several offsets h.

    With one parameter, they may also jump where θ + h meets one of `discontinuities`.
    `evaluations` counts the points evaluated so far.
    """

    def __init__(self, prior: Prior, discontinuities: Array | tuple[()] = ()) -> None:
        self.support = Support(prior)
        self.discontinuities = discontinuities
        self.dimension = prior.domain.dimension
        self.bounds = prior.domain.bounds
        self.evaluations = 0

    def nodes_per_panel(self, offsets: Array) -> int:
        """Fewer where the offsets (C, T, p) make many panels."""
        panels = 2
        for axis, (jumps, extent) in enumerate(self.support.breakpoints):
            shifted_jumps = len(jumps) * len(np.unique(offsets[0, :, axis]))
            shared_ends = 2 if len(jumps) else 0
            panels = max(panels, shifted_jumps + len(extent) - shared_ends - 1)
        most = 25 - 4 * self.dimension
        return int(np.clip(FIRST_NODES[self.dimension] / panels, 6, most))

    def __call__(
        self,
        f: Callable[[Array, Array], Array],
        offsets: Array,
        atol: Array,
        nodes: int,
        most_jumps: int | None = None,
    ) -> tuple[Array, Array]:
        """C integrals of f, and their errors, both (components, C).

        Parameters
        ----------
        f
            It takes θ (p, m) and the integrals' indices (m,) to (components, m).
        offsets
            The T offsets (C, T, p) of each integral.
        atol
            The error (components, C) below which a panel is not divided.
        nodes
            The number of nodes in a panel.
        most_jumps
            A limit on the prior's breakpoints, for a quick and less certain answer.
        """
        widths = np.ptp(self.bounds, axis=0)
        components = len(atol)

        def up_to(axis: int, outer: Array) -> Array:
            """The integrals over the axes up to this one, stacked on their errors.

            `outer` holds the remaining coordinates, and last the integral's index.
            """
            others = outer[:-1]
            which = outer[-1].astype(int)
            if axis < 0:
                self.evaluations += len(which)
                return f(others, which)

            def integrand(owners: Array, x: Array) -> Array:
                inner = np.vstack([x.ravel(), outer[:, np.tile(owners, len(x))]])
                cost = 256 if axis else components // 4
                values = in_batches(partial(up_to, axis - 1), inner, cost)
                return values.reshape(-1, *x.shape)

            allowed = atol[:, which] / (4 * widths[axis + 1 :]).prod()
            if axis:
                # The inner errors are integrated too, to any accuracy.
                allowed = np.vstack([allowed, allowed + np.inf])
            edges = self._panel_edges(axis, others, offsets[which], most_jumps)
            found = integrate(
                integrand,
                Panels.between(edges),
                len(which),
                0,
                floor=allowed,
                nodes=nodes,
                crowd=MOST_PANELS[self.dimension],
                deepest=MOST_DIVISIONS[self.dimension] + (2 if axis == 0 else 0),
            )
            inner_error = np.abs(found.value[components:]) if axis else 0
            error = found.error[:components] + inner_error
            return np.vstack([found.value[:components], error])

        stacked = up_to(self.dimension - 1, np.arange(len(offsets))[None])
        return stacked[:components], stacked[components:]

    def _panel_edges(
        self, axis: int, others: Array, offsets: Array, most_jumps: int | None
    ) -> Array:
        """The edges (M, E) along an axis, for M lines with the offsets (M, T, p)."""
        jumps, extent = self.support.breakpoints[axis]
        if most_jumps and len(jumps) > most_jumps:
            jumps = jumps[np.linspace(0, len(jumps) - 1, most_jumps).astype(int)]
        jumps = np.append(jumps, self.discontinuities)
        along = offsets[:, :, axis]
        longest = np.abs(along).max(axis=1, keepdims=True)
        edges = [
            self.bounds[:, axis] + longest * [-1, 1],
            np.tile(extent, (len(along), 1)),
            *(jumps - along.T[..., None]),
        ]
        if axis == 0 and self.support.has_varying_ends:
            shifted = others[:, :, None] + np.moveaxis(offsets[:, :, 1:], 2, 0)
            lines, which = np.unique(
                shifted.reshape(self.dimension - 1, -1), axis=1, return_inverse=True
            )
            ends = self.support.ends(lines)[which.ravel()] - along.reshape(-1, 1)
            edges.append(ends.reshape(len(along), ends.size // len(along)))
        return np.hstack(edges)
