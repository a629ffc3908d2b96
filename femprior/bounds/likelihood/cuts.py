"""Meshes that are cut where a test function jumps: where θ ± h leaves the support.

For a short shift that leaves a strip as thin as h. A quadrature that is not told of the
strip steps over it, and its bound comes out too high.
"""

from functools import partial

import numpy as np

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.priors.quadrature import cut_between, lies_beyond
from femprior.domains import Domain
from femprior.domains.mesh import Mesh
from femprior.domains.refine import cut_at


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
            partial(lies_beyond, axis, domain.bounds[int(step < 0), axis] + step)
            for (_, axis), step in np.ndenumerate(shifts)
            if step
        ]
    for side in sides:
        mesh, last = cut_between(mesh, side)
        parents = parents[last]
    # Two cuts at one place leave cells that have no volume.
    kept = mesh.flat_volumes() > mesh.rounding * volumes[parents]
    return mesh.part(kept), parents[kept]


def _stays_inside(domain: Domain, shift: Array, theta: Array) -> Array:
    return domain.contains(domain.wrap(theta + shift[:, None]))
