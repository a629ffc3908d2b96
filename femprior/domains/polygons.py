"""A polygon with holes, meshed with few and well-shaped triangles."""

import re
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pythoncdt as cdt
import shapely
from numpy.typing import ArrayLike

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.domains.mesh import Mesh, normalise
from femprior.domains.meshed import Meshed
from femprior.domains.validation import real_array, require_extent
from femprior.errors import InputError

MAX_VERTICES = 10_000
# Ruppert's algorithm reaches this angle with few cells, and high orders do not mind it.
MIN_ANGLE = np.radians(20)
# A vertex this close to the next, against the size of its outline, is the same vertex.
REPEATED = 1e-12


def polygon(vertices: ArrayLike, holes: Sequence[ArrayLike] = ()) -> Domain:
    """The region inside an outline, less some holes.

    Parameters
    ----------
    vertices : (k, 2) array_like
        The outline, as (x, y) pairs. It may run either way round, and may repeat its
        first vertex or not.
    holes : sequence of (k, 2) array_like, optional
        The outline of each hole. Holes lie inside the polygon and do not overlap.

    Returns
    -------
    Domain

    References
    ----------
    Ruppert, "A Delaunay refinement algorithm for quality 2-dimensional mesh
    generation", Journal of Algorithms 18 (1995).

    Examples
    --------
    >>> import femprior as fp
    >>> pillar = [(2, 1), (3, 1), (3, 2), (2, 2)]
    >>> room = fp.polygon([(0, 0), (6, 0), (6, 4), (0, 4)], holes=[pillar])
    >>> round(room.measure, 6)
    23.0
    """
    if not isinstance(holes, Sequence | np.ndarray):
        remedy = "Give a list of outlines, each a list of (x, y) pairs."
        raise InputError(f"holes is {holes!r:.80}. {remedy}")
    rings = [_ring(vertices, "The outline")]
    rings += [_ring(hole, f"Hole {k}") for k, hole in enumerate(holes, 1)]
    count = sum(map(len, rings))
    if count > MAX_VERTICES:
        fault = f"The polygon has {count:,} vertices; the limit is {MAX_VERTICES:,}."
        raise InputError(f"{fault} Simplify it.")
    outline = rings[0]
    require_extent(np.array([outline.min(axis=0), outline.max(axis=0)]), "The outline")
    _, origin, scale = normalise(outline.T)
    rings = [(ring - origin) / scale for ring in rings]
    region = shapely.Polygon(rings[0], rings[1:])
    if not region.is_valid:
        # The reason reads like "Self-intersection[0.5 0.25]".
        reason = shapely.is_valid_reason(region)
        fault, x, y = re.split(r"\[| (?=\S+\])|\]", reason)[:3]
        x, y = origin + scale * [float(x), float(y)]
        raise InputError(
            f"The polygon is not valid: {fault.lower()} at ({x:.8g}, {y:.8g}). List "
            "the vertices in order, so that no outline crosses itself, and keep holes "
            "inside the polygon and apart."
        )
    points, cells = _triangulate(rings, shapely.minimum_clearance(region) / 2)
    return Meshed(Mesh.unrefined(points, np.sort(cells, axis=0), origin, scale))


def _ring(given: ArrayLike, what: str) -> Array:
    """The distinct vertices (k, 2) of one outline."""
    ring = real_array(given, what, "[(0, 0), (1, 0), (0, 1)]")
    if ring.ndim != 2 or ring.shape[1] != 2 or not ring.size:
        more = ", and holes as a list of those" if "Hole" in what else ""
        raise InputError(
            f"{what} has shape {ring.shape}. Give a list of (x, y) pairs{more}."
        )
    steps = np.abs(ring - np.roll(ring, -1, axis=0))
    ring = ring[(steps > REPEATED * np.ptp(ring, axis=0)).any(axis=1)]
    if len(ring) < 3:
        fault = f"{what} has {len(ring)} distinct vertices, so no area."
        raise InputError(f"{fault} Give at least three.")
    return ring


def _triangulate(rings: list[Array], shortest: float) -> tuple[Array, Array]:
    """The points (2, k) and cells (3, c) of the refined constrained Delaunay mesh.

    Refinement stops at edges of the length `shortest`, and at a budget of vertices. A
    sharp corner or a thin channel then keeps some thin cells, which is no error.
    """
    # A hole may share a vertex with another outline.
    vertices, numbers = np.unique(np.vstack(rings), axis=0, return_inverse=True)
    loops = np.split(numbers.astype(np.uint32), np.cumsum(list(map(len, rings)))[:-1])
    sides = np.vstack([np.column_stack([loop, np.roll(loop, -1)]) for loop in loops])

    order = cdt.VertexInsertionOrder.AUTO
    mesh = cdt.Triangulation(order, cdt.IntersectingConstraintEdges.NOT_ALLOWED, 0.0)
    # Before Python 3.12, NumPy's types do not say that an array is a buffer.
    mesh.insert_vertices(cast(Any, vertices))
    mesh.insert_edges(cast(Any, sides))
    outside = mesh.collect_outer_triangles_and_holes()
    budget = 1000 + 4 * len(vertices)
    criterion = cdt.RefinementCriterion.SMALLEST_ANGLE
    mesh.refine_triangles(budget, criterion, MIN_ANGLE, outside, shortest)
    mesh.finalize_triangulation(outside)
    points: Array = mesh.vertices_array()
    triangles: Array = mesh.triangles_array()
    return np.array([points["x"], points["y"]]), triangles["vertices"].T
