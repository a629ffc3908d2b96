"""The coordinates of the nodes: which axes matter, and which nodes coincide."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import normalise
from femprior.domains.meshed import components
from femprior.domains.reader.cells import Block
from femprior.domains.validation import require_extent
from femprior.errors import InputError

MEASURES = {1: "length", 2: "area", 3: "volume"}
# An axis this much shorter than the others is constant. Dropping it changes lengths by
# the square of this.
THIN = 1e-5
# Against their shortest edge: nodes within SAME are one node written to six digits, and
# nodes beyond NEAR are two, however few digits the file has.
SAME = 1e-5
NEAR = 1e-3
# A direction along which no two nodes of a regular grid are level: 1, 1/ρ and 1/ρ² for
# the plastic number ρ.
GENERIC = np.array([1, 0.7548776662466927, 0.5698402909980532])


@dataclass(frozen=True)
class Nodes:
    """The nodes in flat coordinates: θ = origin + scale · flat, on the kept axes."""

    flat: Array  # (p, nodes)
    origin: Array
    scale: Array
    axes: list[int]  # those of the file that are not constant
    rounding: float  # of the file's numbers, in flat coordinates

    def describe(self, flat: Array) -> str:
        """A point (p,) in the user's coordinates, for a message."""
        theta = self.origin + self.scale * flat
        return "(" + ", ".join(f"{value:.8g}" for value in theta) + ")"


def flat_nodes(points: Array, used: Array, dimension: int) -> Nodes:
    """Points (nodes, axes) less their constant axes, normalised by the used nodes."""
    if points.ndim == 1:
        points = points[:, None]
    if (
        points.ndim != 2
        or points.dtype.kind not in "iuf"
        or points.shape[1] < dimension
    ):
        raise InputError(
            f"Cells of dimension {dimension} need real points of shape "
            f"(nodes, {dimension} to 3), not {points.dtype} of shape {points.shape}. "
            "Give one row for each node."
        )
    precision = 2 * np.finfo(points.dtype if points.dtype.kind == "f" else float).eps
    theta = np.array(points[:, :3].T, float, order="C")  # OBJ files add colours
    theta[:, ~used] = theta[:, used.argmax(), None]
    if not np.isfinite(theta).all():
        node = (used & ~np.isfinite(theta).all(axis=0)).argmax()
        fault = f"Node {node} has a non-finite coordinate: {theta[:, node].tolist()}."
        raise InputError(f"{fault} Export the mesh again.")

    # Keep the longest axes. The others must be constant.
    bounds = np.array([theta.min(axis=1), theta.max(axis=1)])
    rounding = float(precision) * np.abs(bounds).max(axis=0)
    extents = bounds[1] / 2 - bounds[0] / 2
    ranked = np.argsort(-np.where(extents > rounding, extents, 0), kind="stable")
    axes = sorted(ranked[:dimension].tolist())
    if not extents[axes].all():
        fault = f"All cells have zero {MEASURES[dimension]}: the mesh is squashed flat."
        raise InputError(f"{fault} Export it again.")
    require_extent(bounds[:, axes], "The mesh")
    varying = extents > np.maximum(THIN * extents[axes].min(), rounding)
    if varying[ranked[dimension:]].any():
        raise _not_flat(theta[:, used], dimension)
    flat, origin, scale = normalise(theta[axes])
    return Nodes(flat, origin, scale, axes, float((rounding[axes] / scale).max()))


def _not_flat(theta: Array, dimension: int) -> InputError:
    """The refusal of cells that have fewer dimensions than the space they bend in."""
    spread = np.linalg.svd(theta - theta.mean(axis=1, keepdims=True), compute_uv=False)
    if (
        len(spread) <= dimension
        or spread[dimension] <= 10 * THIN * spread[dimension - 1]
    ):
        thing = "line" if dimension == 1 else "plane"
        where = "onto the x axis" if dimension == 1 else "into the xy plane"
        return InputError(
            f"The mesh lies in a tilted {thing}, so its coordinates are not "
            f"parameters. Rotate it {where} and export it again."
        )
    if dimension == 1:
        return InputError(
            "The mesh has only lines, which form a curve or a truss, not a domain: no "
            "2D cells were saved. Mesh the surface; in gmsh, put it in a physical "
            "group too, or set Mesh.SaveAll = 1."
        )
    return InputError(
        "The mesh is a surface that is not flat, so it is not a domain. For the solid "
        "inside it, export a volume mesh (`gmsh -3`, with the volume in a physical "
        "group)."
    )


def heights_of(flat: Array) -> Array:
    """The positions of points (p, m) along the generic direction."""
    return (GENERIC[: len(flat), None] * flat).sum(axis=0)


def _shortest_edges(flat: Array, blocks: list[Block]) -> Array:
    """The length of the shortest edge at each node; inf if it is not a corner."""
    shortest = np.full(flat.shape[1], np.inf)
    for block in blocks:
        for edge in block.shape.edges:
            first, second = block.corners[list(edge)]
            steps = flat.take(first, axis=1) - flat.take(second, axis=1)
            squares = (steps**2).sum(axis=0)
            squares[squares == 0] = 4  # a collapsed edge counts as one across the mesh
            np.minimum.at(shortest, first, squares)
            np.minimum.at(shortest, second, squares)
    return np.sqrt(shortest)


def coincident(nodes: Nodes, blocks: list[Block]) -> Array:
    """For each node, the first of the corners that coincide with it.

    The corners are sorted along one direction, and each is compared with those that
    follow it closely (sort and sweep: Ericson, "Real-Time Collision Detection", 7.5).
    """
    flat = nodes.flat
    shortest = _shortest_edges(flat, blocks)
    heights = heights_of(flat)
    corners = np.flatnonzero(shortest < np.inf)
    order = corners[heights[corners].argsort()]

    # Join exact copies first, or cells that share no nodes would slow the sweep down.
    copy = np.append(False, ~np.diff(flat[:, order]).any(axis=0))
    pairs = [(order[copy], order[np.flatnonzero(copy) - 1])]
    sizes = np.minimum.reduceat(shortest[order], np.flatnonzero(~copy))
    radii = np.clip(nodes.rounding, SAME * sizes, NEAR * sizes)
    order = order[~copy]
    heights = heights[order]

    active = np.arange(len(order))
    lag = 0
    while active.size:
        lag += 1
        active = active[active + lag < len(order)]
        close = heights[active + lag] - heights[active] <= GENERIC.sum() * radii[active]
        active = active[close]
        first = order[active]
        second = order[active + lag]
        distances = np.abs(flat[:, first] - flat[:, second]).max(axis=0)
        same = distances <= np.minimum(radii[active], radii[active + lag])
        pairs.append((first[same], second[same]))
    first, second = np.hstack(pairs)
    if not first.size:
        return np.arange(flat.shape[1], dtype=np.int32)
    labels = components(flat.shape[1], first, second)
    return np.unique(labels, return_index=True)[1].astype(np.int32)[labels]
