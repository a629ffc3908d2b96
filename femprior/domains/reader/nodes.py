"""The coordinates of the nodes: which axes matter, and which nodes coincide."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import require_extent
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import components
from femprior.domains.reader.cells import Block
from femprior.errors import InputError

MEASURES = {1: "length", 2: "area", 3: "volume"}
THIN = 1e-5  # an axis this much shorter than the others is constant: dropping it changes lengths by 1e-10
SAME = 1e-5  # nodes this close, against their shortest edge, are one node written to six digits
NEAR = 1e-3  # and beyond this they never are, however coarse the file's numbers
SLANT = np.array([1, 0.7548776662466927, 0.5698402909980532])  # a direction along which no grid has ties


@dataclass(frozen=True)
class Frame:
    """The nodes in flat coordinates: θ = origin + scale · flat, along the file's `axes`."""

    flat: Array  # (p, nodes)
    origin: Array
    scale: Array
    axes: list[int]
    noise: float  # the rounding of the file's numbers, in flat coordinates

    def place(self, flat: Array) -> str:
        return "(" + ", ".join(f"{value:.8g}" for value in self.origin + self.scale * flat) + ")"


def frame(points: Array, used: Array, dimension: int) -> Frame:
    """Drop the constant axes of points (nodes, axes), then centre and scale the used ones."""
    if points.ndim == 1:
        points = points[:, None]
    if points.ndim != 2 or points.dtype.kind not in "iuf" or points.shape[1] < dimension:
        raise InputError(
            f"Cells of dimension {dimension} need real points of shape (nodes, {dimension} to 3), "
            f"not {points.dtype} of shape {points.shape}. Give one row for each node."
        )
    precision = 2 * np.finfo(points.dtype if points.dtype.kind == "f" else float).eps
    theta = np.array(points[:, :3].T, float, order="C")  # OBJ files put colours in further columns
    theta[:, ~used] = theta[:, used.argmax(), None]
    if not np.isfinite(theta).all():
        node = (used & ~np.isfinite(theta).all(axis=0)).argmax()
        raise InputError(
            f"Node {node} has a non-finite coordinate: {theta[:, node].tolist()}. Export the mesh again."
        )
    bounds = np.array([theta.min(axis=1), theta.max(axis=1)])
    noise = float(precision) * np.abs(bounds).max(axis=0)
    extents = bounds[1] / 2 - bounds[0] / 2
    ranked = np.argsort(-np.where(extents > noise, extents, 0), kind="stable")
    axes, dropped = sorted(ranked[:dimension].tolist()), ranked[dimension:]
    if not extents[axes].all():
        raise InputError(
            f"All cells have zero {MEASURES[dimension]}: the mesh is squashed flat. Export it again."
        )
    require_extent(bounds[:, axes], "The mesh")
    if (extents[dropped] > np.maximum(THIN * extents[axes].min(), noise[dropped])).any():
        raise _not_flat(theta[:, used], dimension)
    unit = Mesh.from_cells(theta[axes], np.empty((dimension + 1, 0), int))
    return Frame(unit.points, unit.origin, unit.scale, axes, float((noise[axes] / unit.scale).max()))


def _not_flat(theta: Array, dimension: int) -> InputError:
    spread = np.linalg.svd(theta - theta.mean(axis=1, keepdims=True), compute_uv=False)
    if len(spread) <= dimension or spread[dimension] <= 10 * THIN * spread[dimension - 1]:
        thing, home = ("line", "onto the x axis") if dimension == 1 else ("plane", "into the xy plane")
        return InputError(
            f"The mesh lies in a tilted {thing}, so its coordinates are not parameters. "
            f"Rotate it {home} and export it again."
        )
    if dimension == 1:
        return InputError(
            "The mesh has only lines, which form a curve or a truss, not a domain: no 2D cells were saved. "
            "Mesh the surface; in gmsh, put it in a physical group too, or set Mesh.SaveAll = 1."
        )
    return InputError(
        "The mesh is a surface that is not flat, so it is not a domain. For the solid inside it, export a "
        "volume mesh (`gmsh -3`, with the volume in a physical group)."
    )


def slant_order(flat: Array) -> tuple[Array, Array]:
    """The nodes in order along a slanted direction, and how far along it they lie."""
    heights = (SLANT[: len(flat), None] * flat).sum(axis=0)
    order = heights.argsort()
    return order, heights[order]


def coincident(nodes: Frame, blocks: list[Block]) -> Array:
    """For each node, the first of the corners that coincide with it."""
    flat, count = nodes.flat, nodes.flat.shape[1]
    shortest = np.full(count, np.inf)
    for block in blocks:
        for first, second in (block.corners[list(edge)] for edge in block.shape.edges):
            lengths = ((flat.take(first, axis=1) - flat.take(second, axis=1)) ** 2).sum(axis=0)
            lengths[lengths == 0] = 4  # a collapsed edge says nothing of the size of its cell
            np.minimum.at(shortest, first, lengths)
            np.minimum.at(shortest, second, lengths)
    corners = np.flatnonzero(shortest < np.inf)
    order, heights = slant_order(flat[:, corners])
    order = corners[order]
    # Exact copies first, so that a soup of cells does not make the search below quadratic.
    copy = np.append(False, ~np.diff(flat[:, order]).any(axis=0))
    pairs = [(order[copy], order[np.flatnonzero(copy) - 1])]
    sizes = np.sqrt(np.minimum.reduceat(shortest[order], np.flatnonzero(~copy)))
    order, heights, reach = order[~copy], heights[~copy], np.clip(nodes.noise, SAME * sizes, NEAR * sizes)
    near, lag = np.arange(len(order)), 1
    while (near := near[near + lag < len(order)]).size:
        near = near[heights[near + lag] - heights[near] <= SLANT.sum() * reach[near]]
        first, second = order[near], order[near + lag]
        same = np.abs(flat[:, first] - flat[:, second]).max(axis=0) <= np.minimum(
            reach[near], reach[near + lag]
        )
        pairs.append((first[same], second[same]))
        lag += 1
    first, second = np.hstack(pairs)
    if not first.size:
        return np.arange(count, dtype=np.int32)
    labels = components(count, first, second)
    return np.unique(labels, return_index=True)[1].astype(np.int32)[labels]
