"""Where the search starts its curves: all over Θ, on its boundary, in wells of M."""

import numpy as np
from scipy.spatial import KDTree

from femprior.arrays import Array
from femprior.bounds.direction import prior_information
from femprior.worst_case.curve.flow import Flow

# Θ is sampled at so many points, divided by the entries in F or the model. A well
# that shows at none of them is not found.
SAMPLED_ENTRIES = 2**15
SEEDS = 48  # of each kind; it is divided by the number of parameters
NEIGHBOURS = 8  # a sample with a higher merit than so many neighbours marks a well


def first_seeds(flow: Flow) -> Array:
    """Points (p, m) of Θ. The centre comes first, so that its curve wins a tie."""
    domain = flow.problem.domain
    p = domain.dimension
    count = max(SEEDS // p, 4)
    model = flow.problem.model
    entries = max(p**2, model.size if model else 0)
    samples = domain.sample(max(SAMPLED_ENTRIES // entries, 16 * count))
    flow.problem.information(samples[:, : 4 * count])  # refuses an F that is NaN
    merits = _merit(flow, samples)
    order = np.argsort(-merits, kind="stable")
    samples = samples[:, order]

    scaled = (samples / flow.region.width).T
    neighbours = KDTree(scaled).query(scaled, NEIGHBOURS + 1)[1]
    peaks = np.flatnonzero(neighbours.min(axis=1) == np.arange(len(order)))[:count]
    wells = samples[:, peaks]
    centre = domain.centroid[:, None]
    spread = domain.sample(max(count, 4 * domain.pieces))
    outer = flow.project(2 * spread[:, : count // 2] - centre)
    seeds = [centre, wells, spread, outer]

    facets = flow.region.facets
    if facets is not None:
        vertices = facets.mesh.vertices[:, np.unique(facets.vertices)]
        vertices = vertices[:, :: 1 + vertices.shape[1] // SEEDS]
        rest = wells[len(vertices) :, :1].repeat(vertices.shape[1], axis=1)
        seeds.append(np.vstack([vertices, rest]))
    points = np.hstack(seeds)
    points = points[:, np.sort(np.unique(points, axis=1, return_index=True)[1])]
    return points[:, domain.contains(points)]


def _merit(flow: Flow, theta: Array) -> Array:
    """N² / (nM + vᵀGv) (m,): the bound if all of Θ were like the point."""
    (V, N), v = np.split(flow.terms(theta), [2])
    P = (v * (prior_information(flow.problem) @ v)).sum(axis=0)
    return np.nan_to_num(N**2 / (V + P), posinf=0)
