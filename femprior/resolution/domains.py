"""The meshes along whose edges a function is resolved on a domain of any size and
dimension.
"""

import numpy as np

from femprior.domains.boxes import box
from femprior.domains.domain import MAX_MESHED, Domain
from femprior.domains.mesh import Mesh
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution

# cells: a larger mesh has too many edges to follow, and its own samples are dense.
LARGE = 4096
CHORDS = 96


def along_edges(subject: Subject, domain: Domain) -> Resolution:
    """A function resolved on the domain's own mesh or, where that is too large or
    missing, on chords.
    """
    return Resolution(subject, domain.mesh if _is_small(domain) else _chords(domain))


def within_cells(subject: Subject, domain: Domain) -> list[Resolution]:
    """For a formula on a large mesh: its resolution on the box around Θ, where
    enclosures cover all of it.
    """
    if _is_small(domain) or domain.dimension > MAX_MESHED or not subject.enclosures:
        return []
    return [Resolution(subject, box(*domain.bounds.T).mesh)]


def of_coefficient(subject: Subject, domain: Domain) -> list[Resolution]:
    """For a function that is integrated itself, so that samples see any net change in
    it.
    """
    return (
        [Resolution(subject, domain.mesh)]
        if _is_small(domain)
        else within_cells(subject, domain)
    )


def _is_small(domain: Domain) -> bool:
    return domain.dimension == 1 or (
        domain.dimension <= MAX_MESHED and domain.mesh.size <= LARGE
    )


def _chords(domain: Domain) -> Mesh:
    """Segments between points spread over Θ, each halved until it lies in Θ."""
    from femprior.domains.region import Region  # scipy.spatial is slow to import

    region = Region(domain)
    points = domain.sample(2 * CHORDS)[
        :, np.random.default_rng(0).permutation(2 * CHORDS)
    ]
    start, stop = np.hsplit(points, 2)
    while not (held := region.holds_segments(start, stop)).all():
        stop[:, ~held] = (start + stop)[:, ~held] / 2
    return Mesh.from_cells(points, np.arange(2 * CHORDS).reshape(2, -1))
