"""A polygon with holes, meshed with few and well-shaped triangles."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.domains.domain import Domain, real_array, require_extent
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import Meshed
from femprior.domains.refine import Edges
from femprior.errors import InputError

MAX_VERTICES = 10_000
LEAST_ANGLE = np.radians(20)  # bisection reaches this with few cells, and high order does not mind it
ROUNDS = 200  # of bisection. It stops at a mesh that is merely less good, as it does at
GROWTH = (2000, 8)  # so many cells, plus so many for each vertex
REPEATED = 1e-12  # a vertex this close to the last, against the polygon's size, is that vertex again


def polygon(vertices: ArrayLike, holes: Sequence[ArrayLike] = ()) -> Domain:
    """The region inside an outline of (x, y) pairs, less some holes. Outlines may run either way round,
    and may repeat their first vertex or not."""
    if not isinstance(holes, Sequence | np.ndarray):
        raise InputError(f"holes is {holes!r:.80}. Give a list of outlines, each a list of (x, y) pairs.")
    rings = [_ring(vertices, "The outline"), *(_ring(hole, f"Hole {k}") for k, hole in enumerate(holes, 1))]
    if (count := sum(map(len, rings))) > MAX_VERTICES:
        raise InputError(f"The polygon has {count:,} vertices; the limit is {MAX_VERTICES:,}. Simplify it.")
    require_extent(np.array([rings[0].min(axis=0), rings[0].max(axis=0)]), "The outline")
    frame = Mesh.from_cells(rings[0].T, np.empty((3, 0), int))
    outer, *inner = ((ring - frame.origin) / frame.scale for ring in rings)
    region = shapely.Polygon(outer, inner)
    if not region.is_valid:
        fault, x, y = re.split(r"\[| (?=\S+\])|\]", shapely.is_valid_reason(region))[:3]
        x, y = frame.origin + frame.scale * [float(x), float(y)]
        raise InputError(
            f"The polygon is not valid: {fault.lower()} at ({x:.8g}, {y:.8g}). List the vertices in "
            "order, so that no outline crosses itself, and keep holes inside the polygon and apart."
        )
    triangles = shapely.get_coordinates(shapely.constrained_delaunay_triangles(region)).reshape(-1, 4, 2)
    points, cells = np.unique(triangles[:, :3].reshape(-1, 2), axis=0, return_inverse=True)
    mesh = _with_cells(replace(frame, points=points.T.copy()), cells.reshape(-1, 3).T)
    return Meshed(_improve(mesh, GROWTH[0] + GROWTH[1] * count))


def _ring(given: ArrayLike, what: str) -> Array:
    ring = real_array(given, what, "[(0, 0), (1, 0), (0, 1)]")
    if ring.ndim != 2 or ring.shape[1] != 2 or not ring.size:
        remedy = "Give a list of (x, y) pairs" + (", and holes as a list of those" if "Hole" in what else "")
        raise InputError(f"{what} has shape {ring.shape}. {remedy}.")
    ring = ring[(np.abs(ring - np.roll(ring, -1, axis=0)) > REPEATED * np.ptp(ring, axis=0)).any(axis=1)]
    if len(ring) < 3:
        raise InputError(f"{what} has {len(ring)} distinct vertices, so no area. Give at least three.")
    return ring


def _with_cells(mesh: Mesh, cells: Array) -> Mesh:
    ascending = np.ascontiguousarray(np.sort(cells, axis=0), np.int32)
    return replace(mesh, cells=ascending, roots=np.arange(cells.shape[1], dtype=np.int32))


def _angles(mesh: Mesh) -> Array:
    """The angle (3, cells) opposite each edge. In the order of `Edges`, edge k faces vertex 2 − k."""
    corners = (mesh.points[0] + 1j * mesh.points[1]).take(mesh.cells[::-1])
    return np.abs(np.angle((corners[[1, 2, 0]] - corners) * (corners[[2, 0, 1]] - corners).conj()))


def _improve(mesh: Mesh, most: int) -> Mesh:
    """Rivara's method: from each thin cell follow the longest edges, halve the last, and restore Delaunay."""
    edges, angles = _delaunay(mesh, mesh.cells)
    heights = 2 * edges.mesh.flat_volumes() / edges.lengths[edges.of_cell].max(axis=0)
    detail = np.full(mesh.points.shape[1], np.inf)  # the size of the outline's features near each vertex
    np.minimum.at(detail, edges.mesh.cells.ravel(), np.tile(heights, 3))
    for _ in range(ROUNDS):
        mesh = edges.mesh
        thin = (angles.min(axis=0) < LEAST_ANGLE) & ~_in_sharp_corner(mesh, angles)
        thin &= edges.lengths[edges.of_cell].min(axis=0) > detail[mesh.cells].min(axis=0) / 2
        if not thin.any() or mesh.size > most:
            break
        halved = _last_longest(edges, thin)
        detail = np.append(detail, detail[edges.ends[:, halved]].mean(axis=0))
        finer = edges.cut(halved)[0]
        edges, angles = _delaunay(finer, finer.cells[:, finer.cells[2] >= mesh.points.shape[1]])
    return _with_cells(edges.mesh, edges.mesh.cells)


def _last_longest(edges: Edges, cells: Array) -> Array:
    """Where the walks from these cells across each longest edge end; shortest first, as `cut` takes them."""
    order = edges.lengths.argsort(kind="stable")
    ranks = order.argsort()[edges.of_cell]
    longest, onward = ranks.max(axis=0), np.arange(len(order))
    np.maximum.at(onward, ranks.ravel(), np.tile(longest, 3))
    for _ in range(len(order).bit_length()):
        onward = onward[onward]
    return order[np.unique(onward[longest[cells]])]


def _in_sharp_corner(mesh: Mesh, angles: Array) -> Array:
    """Whether each cell has its least angle in a corner of the outline that is too narrow to do better."""
    vertices = mesh.cells[::-1]
    opening = np.bincount(vertices.ravel(), angles.ravel())
    return opening[vertices[angles.argmin(axis=0), np.arange(mesh.size)]] < 2 * LEAST_ANGLE


def _delaunay(mesh: Mesh, suspect: Array) -> tuple[Edges, Array]:
    """Flip inner edges whose opposite angles sum to more than π (Lawson), the worst first.

    Only edges between the `suspect` vertices can do so.
    """
    cells = mesh.cells.copy()
    while True:
        marked = np.zeros(mesh.points.shape[1], np.int8)
        marked[suspect] = 1
        near = np.flatnonzero(marked.take(cells).sum(axis=0, dtype=np.int8) > 1)
        part = _with_cells(mesh, cells[:, near])
        edges = Edges(part)
        excess = np.bincount(edges.of_cell.ravel(), _angles(part).ravel()) - np.pi
        worst = edges.of_cell[excess[edges.of_cell].argmax(axis=0), np.arange(part.size)]
        faulty = excess > 1e-6
        pairs = np.flatnonzero((faulty & (np.bincount(worst, minlength=len(excess)) == 2))[worst])
        if not len(pairs):
            break
        pairs = pairs[worst[pairs].argsort(kind="stable")].reshape(-1, 2).T
        ends = edges.ends[:, worst[pairs[0]]]
        tips = part.cells[:, pairs].sum(axis=0) - ends.sum(axis=0)
        for side in (0, 1):
            cells[:, near[pairs[side]]] = np.vstack([tips, ends[side]])
        suspect = np.append(tips, edges.ends[:, faulty])
    mesh = _with_cells(mesh, cells)
    return Edges(mesh), _angles(mesh)
