"""The meshes on which a function is resolved, for any size and dimension of Θ."""

import numpy as np

from femprior.domains.boxes import box
from femprior.domains.domain import MAX_MESHED, Domain
from femprior.domains.mesh import Mesh
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution

# A mesh of more cells has too many edges to follow, and its own samples are dense.
LARGE = 4096
CHORDS = 96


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
    """Segments between points spread over Θ, each halved until it lies in Θ."""
    from femprior.domains.region import Region  # scipy.spatial is slow to import

    region = Region(domain)
    points = np.random.default_rng(0).permutation(domain.sample(2 * CHORDS), axis=1)
    start, stop = np.hsplit(points, 2)
    while not (held := region.holds_segments(start, stop)).all():
        stop[:, ~held] = (start + stop)[:, ~held] / 2
    return Mesh.from_cells(points, np.arange(2 * CHORDS).reshape(2, -1))
