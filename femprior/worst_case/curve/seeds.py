"""Where the global search starts its curves: all over Θ, on its boundary, and in the wells of M."""

import numpy as np
from scipy.spatial import KDTree

from femprior.arrays import Array
from femprior.bounds.direction import prior_information
from femprior.domains.domain import quasi_random
from femprior.worst_case.curve.flow import Flow

SAMPLES, FEW = (
    8192,
    2048,
)  # of Θ, up to three parameters and beyond; a well that none feels is not found
SAMPLED_ENTRIES = 2**21  # of F, which limit the samples when there are many parameters
NEIGHBOURS = 8  # a sample that beats so many marks a well
WELL_POINTS = 512  # in each step of the descent into the wells, which limits how many are followed
DESCENTS = 40
LEVEL = 1e-4  # relative differences in a well, and steps against a wall, at which its descent ends
SPREAD, PROMISING, CORNERS = (
    96,
    32,
    128,
)  # seeds all over Θ, at the best samples, and at boundary vertices
INSETS = (
    0.0,
    1e-6,
    1e-4,
    1e-2,
    0.1,
)  # from a well toward the inside: the curve through a corner is short


def promise(flow: Flow, theta: Array, strict: bool = False) -> Array:
    """N² / (nM + vᵀGv) (m,): the bound if all of Θ were like the point."""
    v = flow.velocity(theta)
    with np.errstate(all="ignore"):
        P = (v * (prior_information(flow.problem) @ v)).sum(axis=0)
        values = flow.progress(theta, v) ** 2 / (
            flow.problem.n * flow.information(theta, v, strict) + P
        )
    return np.where(np.isfinite(values), values, 0)


def first_seeds(flow: Flow) -> Array:
    """Points (p, m) of Θ. Of curves that tie the earlier one wins, so the centre comes first."""
    region, domain = flow.region, flow.problem.domain
    most = SAMPLES if domain.dimension <= 3 else FEW
    samples = domain.sample(
        int(np.clip(SAMPLED_ENTRIES // domain.dimension**2, 4 * SPREAD, most))
    )
    values = promise(flow, samples, strict=True)
    order = np.argsort(-values, kind="stable")
    wells, homes = _wells(flow, samples[:, order], values[order])
    centre = domain.centroid[:, None]
    goals = np.where(region.contains(0.9 * wells + 0.1 * centre), centre, homes)
    seeds = np.hstack(
        [
            centre,
            domain.sample(max(SPREAD, min(8 * domain.pieces, SAMPLES))),
            samples[:, order[:PROMISING]],
            *(wells + inset * (goals - wells) for inset in INSETS),
            _on_boundary(flow, wells[:, :1]),
        ]
    )
    seeds = seeds[:, np.sort(np.unique(seeds, axis=1, return_index=True)[1])]
    return seeds[:, region.contains(seeds)]


def _on_boundary(flow: Flow, well: Array) -> Array:
    """Points on the faces and corners of the box axes, and at the boundary vertices of a mesh."""
    region = flow.region
    points = flow.problem.domain.sample(PROMISING)
    d, outward = region.meshed, quasi_random(len(points), 2 * PROMISING)[:, PROMISING:]
    points[d:] = (region.low + region.width * (3 * outward - 1).clip(0, 1))[d:]
    if region.facets is None:
        return points
    vertices = region.facets.mesh.vertices[:, np.unique(region.facets.vertices)]
    vertices = vertices[:, :: 1 + vertices.shape[1] // CORNERS]
    return np.hstack(
        [points, np.vstack([vertices, well[d:].repeat(vertices.shape[1], axis=1)])]
    )


def _wells(flow: Flow, samples: Array, values: Array) -> tuple[Array, Array]:
    """The local maxima of `promise`, the best first, and the samples (best first) they were reached from."""
    p, unit = len(samples), (samples / flow.region.width).T
    distances, neighbours = KDTree(unit).query(unit, NEIGHBOURS + 1)
    tops = np.flatnonzero(neighbours.min(axis=1) == np.arange(len(values)))
    # A narrow well shows as a sample that stands far above its neighbours, even if it is not high.
    contrast = np.argsort(
        np.median(values[neighbours[tops]], axis=1) / (values[tops] + 1e-300),
        kind="stable",
    )
    most = max(WELL_POINTS // (2 * p) // 2, 2)
    tops = np.union1d(tops[:most], tops[contrast[:most]])
    points, heights = _climb(
        flow, samples[:, tops], values[tops], distances[tops, 1] / np.sqrt(p)
    )
    order = np.argsort(-heights, kind="stable")
    apart = np.unique(
        np.round(points[:, order] / flow.region.width, 3), axis=1, return_index=True
    )[1]
    order = order[np.sort(apart)][: PROMISING // 2]
    return points[:, order], samples[:, tops[order]]


def _climb(
    flow: Flow, points: Array, heights: Array, radii: Array
) -> tuple[Array, Array]:
    """A compass search from many points at once, which also tries the joint step to the parabolas' tops."""
    region, p = flow.region, len(points)
    steps, going = region.width * radii, np.arange(len(heights))

    def tried(trials: Array) -> tuple[Array, Array]:
        flat = region.clipped(trials.reshape(p, -1))
        inside, values = region.contains(flat), np.zeros(flat.shape[1])
        if inside.any():
            values[inside] = promise(flow, flat[:, inside])
        return flat.reshape(trials.shape), values.reshape(trials.shape[1:])

    for _ in range(DESCENTS):
        here, step, height = points[:, going], steps[:, going], heights[going]
        polled, values = tried(
            here[:, None]
            + np.hstack([np.eye(p), -np.eye(p)])[..., None] * step[:, None]
        )
        up, down = values[:p] - height, values[p:] - height
        with np.errstate(all="ignore"):
            move = np.where(
                up + down < 0, (down - up) / (up + down) / 2, 4 * np.sign(up - down)
            ).clip(-4, 4)
        joint, more = tried(
            here[:, None] + (move * step)[:, None] * np.array([[1], [0.5], [0.2]])
        )
        trials, values = np.hstack([polled, joint]), np.vstack([values, more])
        best, gained = values.argmax(axis=0), values.max(axis=0) > height
        points[:, going[gained]] = trials[:, best, np.arange(len(going))][:, gained]
        heights[going] = np.maximum(values.max(axis=0), height)
        steps[:, going] *= np.where(
            np.maximum(up, down) > 0, np.abs(move).clip(0.5, 2), 0.25
        )
        walled = (values[: 2 * p] == 0) & (
            (step / region.width).max(axis=0) < LEVEL
        )  # at the boundary
        going = going[
            (np.abs(np.vstack([up, down])) * ~walled).max(axis=0) > LEVEL * height
        ]
        if not len(going):
            break
    return points, heights
