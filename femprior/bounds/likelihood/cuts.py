"""Meshes that are cut where a test function jumps: where θ ± h leaves the support.

For a short shift that leaves a strip as thin as h. A quadrature that is not told of the
strip steps over it, and its bound comes out too high.
"""

from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.priors.quadrature import Cut, cut_along_plane, edge_segments
from femprior.domains import Domain
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges, cut_at
from femprior.resolution.subject import Simplices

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
    cuts: list[Cut] = [partial(_cut_along_boundary, domain, each) for each in shifts]
    if domain.is_box:
        # The faces are taken one at a time, which makes the corners exact too.
        cuts = [
            partial(cut_along_plane, axis, domain.bounds[int(step < 0), axis] + step)
            for (_, axis), step in np.ndenumerate(shifts)
            if step
        ]
    for cut in cuts:
        mesh, last = cut(mesh)
        parents = parents[last]
    # Two cuts at one place leave slivers that are not worth a quadrature.
    kept = mesh.flat_volumes() > mesh.rounding * volumes[parents]
    return mesh.part(kept), parents[kept]


def _cut_along_boundary(domain: Domain, shift: Array, mesh: Mesh) -> tuple[Mesh, Array]:
    """Cut each edge at one end of which θ + shift lies outside Θ, by bisection."""
    edges = Edges(mesh)
    segments = edge_segments(edges)

    def stays_inside(segments: Simplices, fractions: Array) -> Array:
        theta = segments.at(fractions[None])[:, 0]
        return domain.contains(domain.wrap(theta + shift[:, None]))

    # A change within this share of an end would only leave a cell of no volume.
    margin = np.full(len(segments), 4 * 0.5**BISECTIONS)
    first = stays_inside(segments, margin)
    crossing = np.flatnonzero(first != stays_inside(segments, 1 - margin))
    segments = segments[crossing]
    fractions = np.full(len(crossing), 0.5)
    for step in 0.5 ** np.arange(2, BISECTIONS + 2):
        is_before = stays_inside(segments, fractions) == first[crossing]
        fractions += np.where(is_before, step, -step)
    return edges.cut(crossing, fractions)
