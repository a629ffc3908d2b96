"""The meshes on which a function is resolved, for any size and dimension of Θ."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.boxes import box
from femprior.domains.domain import MAX_MESHED, Domain
from femprior.domains.mesh import Mesh
from femprior.domains.refine import local_edges
from femprior.domains.topology import distinct_columns
from femprior.resolution.subject import Subject, segment_mesh
from femprior.resolution.survey import Resolution

# A mesh of more cells has too many edges to follow, and its own samples are dense.
LARGE = 4096
CHORDS = 96
# The boundary is followed this share of a cell inside it, where a model is valid.
DEPTH = 1e-2


def along_edges(subject: Subject, domain: Domain) -> Resolution:
    """A function resolved on the domain's mesh or, if that is too large, on chords."""
    return Resolution(subject, domain.mesh if _is_small(domain) else _chords(domain))


def within_cells(subject: Subject, domain: Domain) -> list[Resolution]:
    """On a large mesh, a formula's resolution on the box around Θ.

    Chords leave gaps, while the enclosures on that box cover all of Θ.
    """
    if _is_small(domain) or domain.dimension > MAX_MESHED or not subject.enclosures:
        return []
    return [Resolution(subject, box(*domain.bounds.T).mesh)]


def of_coefficient(subject: Subject, domain: Domain) -> list[Resolution]:
    """For a function that is integrated itself, so that samples see any net change."""
    if _is_small(domain):
        return [Resolution(subject, domain.mesh)]
    return within_cells(subject, domain)


def _is_small(domain: Domain) -> bool:
    return domain.dimension == 1 or (
        domain.dimension <= MAX_MESHED and domain.mesh.size <= LARGE
    )


def _chords(domain: Domain) -> Mesh:
    """Segments across Θ and along its boundary, each halved until it lies in Θ."""
    from femprior.domains.region import Region  # scipy.spatial is slow to import

    region = Region(domain)
    points = np.random.default_rng(0).permutation(domain.sample(2 * CHORDS), axis=1)
    ends = points.reshape(len(points), 2, -1)
    if domain.dimension <= MAX_MESHED:
        ends = np.dstack([ends, _boundary_edges(domain.mesh)])
    start, stop = ends.swapaxes(0, 1)
    while not (held := region.holds_segments(start, stop)).all():
        stop[:, ~held] = (start + stop)[:, ~held] / 2
    return segment_mesh(start, stop)


def _boundary_edges(mesh: Mesh) -> Array:
    """Their ends (p, 2, m). Any wall that cuts off a part of Θ crosses one of them."""
    topology = mesh.cut_open().topology
    outer = topology.f2t[1] < 0
    facets = topology.facets[:, outer]
    edges = facets[local_edges(mesh.dimension - 1).T].reshape(2, -1)
    # Each vertex moves into one of its cells, so that the edges still meet.
    cells = np.zeros(mesh.points.shape[1], int)
    cells[facets] = topology.f2t[0, outer]
    ends = distinct_columns(edges)[0].ravel()
    centres = mesh.points[:, mesh.cells[:, cells[ends]]].mean(axis=1)
    flat = (1 - DEPTH) * mesh.points[:, ends] + DEPTH * centres
    return mesh.place(flat, mesh.roots[cells[ends]]).reshape(len(flat), 2, -1)
