"""Meshes that are cut where a test function jumps: where θ ± h leaves the support.

For a short shift that leaves a strip as thin as h. A quadrature that is not told of the
strip steps over it, and its bound comes out too high.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Case
from femprior.domains import Domain
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges, cut_at

# The bisections that find a crossing of an edge, to about twelve digits.
BISECTIONS = 40


def cut_for_shifts(case: Case, h: Array, mesh: Mesh) -> tuple[Mesh, Array]:
    """The mesh cut for the shifts (J, p), and the parent of each of its cells.

    An interval gets shifted copies of all the vertices of `case.mesh`, and so is cut
    beside the jumps of the model too.
    """
    domain = case.problem.domain
    shifts = np.vstack([h, -h])
    if mesh.dimension == 1:
        places = (case.mesh.vertices + shifts).reshape(1, -1)
        return cut_at(mesh, domain.wrap(places))
    parents = np.arange(mesh.size)
    volumes = mesh.flat_volumes()
    sides = [partial(_stays_inside, domain, shift) for shift in shifts]
    if domain.is_box:
        # The faces are taken one at a time, which makes the corners exact too.
        sides = [
            partial(_lies_beyond, axis, domain.bounds[int(step < 0), axis] + step)
            for (_, axis), step in np.ndenumerate(shifts)
            if step
        ]
    for side in sides:
        mesh, last = _cut_between(mesh, side)
        parents = parents[last]
    # Two cuts at one place leave cells that have no volume.
    kept = mesh.flat_volumes() > mesh.rounding * volumes[parents]
    return mesh.part(kept), parents[kept]


def _stays_inside(domain: Domain, shift: Array, theta: Array) -> Array:
    return domain.contains(domain.wrap(theta + shift[:, None]))


def _lies_beyond(axis: int, place: float, theta: Array) -> Array:
    return theta[axis] > place


def _cut_between(mesh: Mesh, side: Callable[[Array], Array]) -> tuple[Mesh, Array]:
    """Cut each edge whose ends lie on different sides, where the side changes."""
    edges = Edges(mesh)
    start, stop = mesh.points[:, edges.ends].swapaxes(0, 1)
    roots = edge_roots(edges)

    def side_at(fractions: Array | float, chosen: Array | slice = slice(None)) -> Array:
        flat = start[:, chosen] + fractions * (stop[:, chosen] - start[:, chosen])
        return side(mesh.place(flat, roots[chosen]))

    # A change within this share of an end would only leave a cell of no volume.
    margin = 4 * 0.5**BISECTIONS
    first = side_at(margin)
    crossing = np.flatnonzero(first != side_at(1 - margin))
    fractions = np.full(len(crossing), 0.5)
    for step in 0.5 ** np.arange(2, BISECTIONS + 2):
        is_before = side_at(fractions, crossing) == first[crossing]
        fractions += np.where(is_before, step, -step)
    return edges.cut(crossing, fractions)


def edge_roots(edges: Edges) -> Array:
    """The root of a cell (edges,) that each edge belongs to."""
    roots = np.zeros(len(edges.lengths), int)
    roots[edges.of_cell] = edges.mesh.roots
    return roots
