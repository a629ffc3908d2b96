"""The largest value of a function on each cell of a mesh."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.locate import rounding
from femprior.domains.mesh import Mesh, barycentric
from femprior.fem.element import lagrange, orthonormal

INSET = 1e-10  # points keep this far inside their cell, so that they are on its side of a jump
STARTS = (
    256  # the best points of the whole mesh to climb from, beside the best of each cell
)
MOST_CELLS = 4096  # of a larger mesh, the cells with the largest values are climbed
WINDOW = {
    1: 17,
    2: 5,
    3: 3,
}  # points along each axis of the window, which shrinks to their spacing
FINEST = {
    1: 1e-8,
    2: 1e-4,
    3: 4e-3,
}  # half-width of a smooth top's last window; it is flat to its square
STEEP = 0.01  # a window in which the values differ by this share shrinks further: it may hold a pole
FLAT = 4  # with `few`, cells whose values lie within this factor of each other are not climbed


class CellPoints:
    """q points in each of c cells, at reference coordinates (p, q, c), or (p, q) if they are the same.

    The first points may be those of a `head`, whose work is not repeated.
    """

    def __init__(
        self,
        mesh: Mesh,
        cells: Array,
        reference: Array,
        head: "CellPoints | None" = None,
    ) -> None:
        p = mesh.dimension
        self.mesh, self.cells, self.reference = mesh, cells, reference
        self.head = head
        self.shared: int = (
            reference.shape[1] if reference.ndim == 2 else head.shared if head else 0
        )  # by all cells
        self._kept: dict[Callable, Array] = {}
        theta, self.inverse, _ = mesh.chart(reference, cells)
        middle = mesh.chart(np.full((p, 1), 1 / (p + 1)), cells)[0]
        blur = rounding(mesh) * mesh.scale @ np.abs(self.inverse[:, :, 0]).sum(axis=0)
        self.theta = theta + blur.clip(INSET, 0.5) * (middle - theta)

    @cached_property
    def at(self) -> tuple[Array, Array]:
        """θ (p, q · c) and the root cells: the arguments of a field."""
        return self.theta.reshape(len(self.theta), -1), np.tile(
            self.mesh.roots[self.cells], self.theta.shape[1]
        )

    @property
    def each(self) -> Array:
        """The reference coordinates (p, q, c)."""
        return np.broadcast_to(np.atleast_3d(self.reference), self.theta.shape)

    def kept(self, field: Callable[..., Array], *more: object) -> Array:
        """The values (..., q, c) of field(θ, roots, *more), which is evaluated only once at each point."""
        if field not in self._kept:
            known = [self.head.kept(field, *more)] if self.head else []
            theta, roots = (
                a[..., sum(k.shape[-2] for k in known) * len(self.cells) :]
                for a in self.at
            )
            if roots.size:
                values = field(theta, roots, *more)
                known.append(values.reshape(*values.shape[:-1], -1, len(self.cells)))
            self._kept[field] = (
                known[0] if len(known) == 1 else np.concatenate(known, axis=-2)
            )
        return self._kept[field]

    def shaped(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], *self.theta.shape[1:])

    def extended(self, reference: Array) -> "CellPoints":
        """These points and some more, (p, q) or (p, q, c)."""
        more = np.broadcast_to(
            np.atleast_3d(reference), (*reference.shape[:2], len(self.cells))
        )
        return CellPoints(
            self.mesh, self.cells, np.concatenate([self.each, more], axis=1), self
        )

    def basis(self, order: int) -> Array:
        """The Lagrange basis and its reference derivatives (1 + p, q, c, b), without c if all are shared."""
        element, (p, q, c) = lagrange(len(self.theta), order), self.theta.shape
        if self.shared == q:
            return element.tabulate(self.each[:, :, 0])
        table = np.empty((1 + p, q, c, element.size))
        for part, reference in self._parts():
            table[:, part] = element.tabulate(reference.reshape(p, -1)).reshape(
                1 + p, *reference.shape[1:], -1
            )
        return table

    def jet(self, order: int, nodal: Array) -> Array:
        """Values and reference derivatives (k, 1 + p, q, c) from nodal values (k, b, all cells)."""
        element, own = lagrange(len(self.theta), order), nodal[:, None, :, self.cells]
        modes = np.concatenate([element.modes[None], element.derivative_modes]) @ own
        jets = np.empty((*modes.shape[:2], *self.theta.shape[1:]))
        for part, reference in self._parts():
            table = orthonormal(order, reference.reshape(len(reference), -1)).reshape(
                -1, *reference.shape[1:]
            )
            if table.shape[2] == 1:
                jets[:, :, part] = table[:, :, 0].T @ modes
            else:
                each = (
                    table.T @ modes.reshape(-1, *modes.shape[2:]).T
                )  # (c, q, k · (1 + p))
                jets[:, :, part] = each.T.reshape(*modes.shape[:2], *table.shape[1:])
        return jets

    def _parts(self) -> list[tuple[slice, Array]]:
        """The shared points (p, q, 1), which need tabulating only once, and the others (p, q, c)."""
        first, rest = slice(self.shared), slice(self.shared, None)
        parts = [(first, self.each[:, first, :1]), (rest, self.each[:, rest])]
        return [part for part in parts if part[1].size]


def in_every_cell(mesh: Mesh, reference: Array) -> CellPoints:
    """The same points (p, q) in every cell."""
    return CellPoints(mesh, np.arange(mesh.size), reference)


def cell_maxima(
    f: Callable[[CellPoints], Array], grid: CellPoints, few: bool = False
) -> tuple[Array, Array]:
    """The largest value (cells,) of f in each cell and its place (p, 1, cells), from a grid on all cells.

    Windows of points close in on a top from the grid's best. With `few`, only sharp tops of a positive f.
    """
    mesh, p, values = grid.mesh, grid.mesh.dimension, f(grid)
    q, count = values.shape
    best = values.argmax(axis=0) * count + np.arange(count)
    tops, places = values.ravel()[best], grid.each.reshape(p, -1)[:, best]
    ranked = np.argsort(-tops, kind="stable")[:MOST_CELLS]
    if few:
        starts = best[ranked[tops[ranked] > FLAT * values.min(axis=0)[ranked]]]
    else:
        starts = np.union1d(
            best[ranked], np.argsort(-values.ravel(), kind="stable")[:STARTS]
        )
    if starts.size:
        cells = starts % count
        heights, ends = pattern_search(
            f, mesh, cells, grid.each.reshape(p, -1)[:, starts], 2 * q ** (-1 / p)
        )
        np.maximum.at(tops, cells, heights)
        highest = heights >= tops[cells]
        places[:, cells[highest]] = ends[:, highest]
    return tops, places[:, None]


def pattern_search(
    f: Callable[[CellPoints], Array],
    mesh: Mesh,
    cells: Array,
    reference: Array,
    width: float,
) -> tuple[Array, Array]:
    """The heights (m,) and places (p, m) reached from one point in each of these cells, for f ≥ 0."""
    p, side = mesh.dimension, WINDOW[mesh.dimension]
    window = (2 * np.indices((side,) * p).reshape(p, -1, 1) / (side - 1)) - 1
    heights, places, going = (
        np.zeros(len(cells)),
        reference.copy(),
        np.arange(len(cells)),
    )
    while going.size and width > INSET:
        weights = barycentric(places[:, None, going] + width * window).clip(0)
        trial = weights[1:] / weights.sum(axis=0)
        values = f(CellPoints(mesh, cells[going], trial))
        heights[going], places[:, going] = (
            values.max(axis=0),
            trial[:, values.argmax(axis=0), range(len(going))],
        )
        drop = np.ptp(values, axis=0)
        contends = (
            (heights[going] >= heights.max() - drop) & (width >= FINEST[p]) & (drop > 0)
        )
        going = going[contends | (drop > STEEP * heights[going])]
        width *= min(0.5, 2 / (side - 1))
    return heights, places
