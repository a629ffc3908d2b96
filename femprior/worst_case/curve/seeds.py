"""Where the search starts its curves: all over Θ, on its boundary, in wells of M."""

import numpy as np
from scipy.spatial import KDTree

from femprior.arrays import TINY, Array
from femprior.bounds.direction import prior_information
from femprior.domains.domain import quasi_random
from femprior.worst_case.curve.flow import Flow

# Θ is sampled at so many points, and at a quarter of them beyond three parameters. A
# well that shows at none of them is not found.
SAMPLES = 8192
MAX_ENTRIES = 2**21  # in the matrices F at all samples together
SEEDS = 32  # the unit in which the seeds of each kind are counted
NEIGHBOURS = 8  # a sample with a higher merit than so many neighbours marks a well
# The curve through a corner is short, so seeds are also placed at these shares of the
# way from a well to the interior.
INSETS = (0.0, 1e-6, 1e-4, 1e-2, 0.1)

# The compass search: its iterations, the points of each, and its relative tolerance.
COMPASS_STEPS = 40
COMPASS_POINTS = 512
COMPASS_TOL = 1e-4


def first_seeds(flow: Flow) -> Array:
    """Points (p, m) of Θ. The centre comes first, so that its curve wins a tie."""
    domain = flow.problem.domain
    p = domain.dimension
    most = SAMPLES if p <= 3 else SAMPLES // 4
    samples = domain.sample(int(np.clip(MAX_ENTRIES // p**2, 12 * SEEDS, most)))
    merits = _merit(flow, samples, strict=True)
    order = np.argsort(-merits, kind="stable")
    samples = samples[:, order]
    wells, origins = _wells(flow, samples, merits[order])

    centre = domain.centroid[:, None]
    interior = np.where(
        flow.region.contains(0.9 * wells + 0.1 * centre), centre, origins
    )
    in_wells = [wells + inset * (interior - wells) for inset in INSETS]
    spread = domain.sample(max(3 * SEEDS, min(8 * domain.pieces, SAMPLES)))
    on_boundary = _on_boundary(flow, wells[:, :1])
    seeds = np.hstack([centre, spread, samples[:, :SEEDS], *in_wells, on_boundary])
    seeds = seeds[:, first_occurrences(seeds)]
    return seeds[:, flow.region.contains(seeds)]


def first_occurrences(points: Array) -> Array:
    """The ascending indices of the points (p, m) that repeat no earlier one."""
    return np.sort(np.unique(points, axis=1, return_index=True)[1])


def _merit(flow: Flow, theta: Array, strict: bool = False) -> Array:
    """N² / (nM + vᵀGv) (m,): the bound if all of Θ were like the point."""
    v = flow.velocity(theta)
    with np.errstate(all="ignore"):
        P = (v * (prior_information(flow.problem) @ v)).sum(axis=0)
        N = flow.target_rate(theta, v)
        merit = N**2 / (flow.problem.n * flow.information(theta, v, strict) + P)
    return np.where(np.isfinite(merit), merit, 0)


def _on_boundary(flow: Flow, well: Array) -> Array:
    """Points on the faces and corners of a box, and at a mesh's boundary vertices."""
    region = flow.region
    d = region.meshed
    points = flow.problem.domain.sample(SEEDS)
    # Each coordinate of the box is at its lower end, inside, or at its upper end.
    uniform = quasi_random(len(points), 2 * SEEDS)[:, SEEDS:]
    points[d:] = (region.low + region.width * (3 * uniform - 1).clip(0, 1))[d:]
    if region.facets is None:
        return points
    vertices = region.facets.mesh.vertices[:, np.unique(region.facets.vertices)]
    vertices = vertices[:, :: 1 + vertices.shape[1] // (4 * SEEDS)]
    rest = well[d:].repeat(vertices.shape[1], axis=1)
    return np.hstack([points, np.vstack([vertices, rest])])


def _wells(flow: Flow, samples: Array, merits: Array) -> tuple[Array, Array]:
    """The local maxima of the merit, and the samples from which they were reached.

    Both the samples and the maxima are listed by descending merit.
    """
    p = len(samples)
    scaled = (samples / flow.region.width).T
    distances, neighbours = KDTree(scaled).query(scaled, NEIGHBOURS + 1)
    peaks = np.flatnonzero(neighbours.min(axis=1) == np.arange(len(merits)))
    # A narrow well shows as a sample far above its neighbours, even if it is not high.
    surroundings = np.median(merits[neighbours[peaks]], axis=1)
    sharpest = np.argsort(surroundings / (merits[peaks] + TINY), kind="stable")
    most = max(COMPASS_POINTS // (4 * p), 2)
    peaks = np.union1d(peaks[:most], peaks[sharpest[:most]])

    radii = distances[peaks, 1] / np.sqrt(p)
    points, merits = _compass_search(flow, samples[:, peaks], merits[peaks], radii)
    order = np.argsort(-merits, kind="stable")
    distinct = first_occurrences(np.round(points[:, order] / flow.region.width, 3))
    order = order[distinct][: SEEDS // 2]
    return points[:, order], samples[:, peaks[order]]


def _compass_search(
    flow: Flow, points: Array, merits: Array, radii: Array
) -> tuple[Array, Array]:
    """Maximise the merit from many points (p, m) at once.

    Each iteration tries a step both ways along each axis (Kolda, Lewis and Torczon,
    "Optimization by direct search"), and then the joint step to the vertices of the
    parabolas through these values.
    """
    region = flow.region
    p = len(points)
    compass = np.hstack([np.eye(p), -np.eye(p)])[..., None]
    steps = region.width * radii
    active = np.arange(len(merits))

    def evaluate(trials: Array) -> tuple[Array, Array]:
        """The trials (p, k, m), clipped, and their merits; 0 outside Θ."""
        flat = region.clipped(trials.reshape(p, -1))
        inside = region.contains(flat)
        values = np.zeros(len(inside))
        if inside.any():
            values[inside] = _merit(flow, flat[:, inside])
        return flat.reshape(trials.shape), values.reshape(trials.shape[1:])

    for _ in range(COMPASS_STEPS):
        here = points[:, None, active]
        step = steps[:, active]
        merit = merits[active]
        polled, polled_merits = evaluate(here + compass * step[:, None])
        gains = polled_merits - merit
        up, down = np.split(gains, 2)
        with np.errstate(all="ignore"):
            vertex = (down - up) / (up + down) / 2
        move = np.where(up + down < 0, vertex, 4 * np.sign(up - down)).clip(-4, 4)
        joint, joint_merits = evaluate(
            here + (move * step)[:, None] * [[1], [0.5], [0.2]]
        )

        trials = np.hstack([polled, joint])
        values = np.vstack([polled_merits, joint_merits])
        best = trials[:, values.argmax(axis=0), np.arange(len(active))]
        improved = values.max(axis=0) > merit
        points[:, active[improved]] = best[:, improved]
        merits[active] = np.maximum(values.max(axis=0), merit)
        uphill = np.maximum(up, down) > 0
        steps[:, active] *= np.where(uphill, np.abs(move).clip(0.5, 2), 0.25)

        # A search ends once the merit is level, apart from tiny steps out of Θ.
        tiny = (step / region.width).max(axis=0) < COMPASS_TOL
        gains[(polled_merits == 0) & tiny] = 0
        active = active[np.abs(gains).max(axis=0) > COMPASS_TOL * merit]
        if not len(active):
            break
    return points, merits
