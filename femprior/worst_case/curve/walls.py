"""The boundary of Θ near a curve, as half-spaces that keep its points inside."""

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import invert
from femprior.domains.region import Facets, Region

WATCHED = 9  # evenly spaced points of the curve, its ends among them
NEAR = 0.3  # in widths of Θ: a wall farther away does not matter for one step
MOST_FACETS = 6  # for each point


def walls(region: Region, theta: Array) -> tuple[Array, Array, Array]:
    """For the points (p, m) of a curve: which point (k,), the outward normal (k, p) and the gap (k,).

    Normals and gaps are in widths of Θ.
    """
    (p, m), d = theta.shape, region.meshed
    watched = np.linspace(0, m - 1, WATCHED).astype(int)
    gaps = np.vstack([(region.high - theta)[d:], (theta - region.low)[d:]]) / np.tile(
        region.width[d:], (2, 1)
    )
    chosen = np.zeros(gaps.shape, bool)
    chosen[:, watched] = chosen[np.arange(len(gaps)), gaps.argmin(axis=1)] = True
    face, point = chosen.nonzero()
    normal, gap = np.vstack([np.eye(p)[d:], -np.eye(p)[d:]])[face], gaps[chosen]
    if d:
        base, width = theta[:d, watched], region.width[:d]
        own, feet, outward = (
            _on_ball(region, base)
            if region.facets is None
            else _on_facets(region.facets, base)
        )
        outward = outward * width / (np.linalg.norm(outward * width, axis=0) + 1e-300)
        point, normal = (
            np.append(point, watched[own]),
            np.vstack([normal, np.pad(outward.T, ((0, 0), (0, p - d)))]),
        )
        gap = np.append(gap, (outward * (feet - base[:, own]) / width).sum(axis=0))
    near = (gap > -1e-9) & (gap < NEAR)
    return point[near], normal[near], np.maximum(gap[near], 0)


def _on_ball(region: Region, theta: Array) -> tuple[Array, Array, Array]:
    """Which point (k,), a place on the boundary near it (d, k), and the outward normal there (d, k)."""
    centre, radius = (region.low + region.width / 2)[: len(theta)], region.width[0] / 2
    outward = (theta - centre) / (np.linalg.norm(theta - centre, axis=0) + 1e-300)
    own = np.flatnonzero(outward.any(axis=0))
    return own, (centre + radius * outward)[:, own], outward[:, own]


def _on_facets(facets: Facets, theta: Array) -> tuple[Array, Array, Array]:
    """The same for the facets nearest to each point."""
    mesh, flat = facets.mesh, np.nan_to_num(facets.flat(theta))
    own, which = facets.near(flat, NEAR)
    outward = facets.outward[:, which]
    depth = facets.weights(flat[:, None, own], which)[0, 0]
    below = flat[:, own] + outward * depth / (outward**2).sum(axis=0)
    weights = facets.weights(below[:, None], which)[1:, 0].clip(0)
    weights /= weights.sum(axis=0)
    feet = (mesh.points[:, facets.vertices[:, which]] * weights).sum(axis=1)
    order = np.lexsort((np.linalg.norm(feet - flat[:, own], axis=0), own))
    order = order[
        np.arange(len(order)) - own[order].searchsorted(own[order]) < MOST_FACETS
    ]
    feet, outward, roots = feet[:, order], outward[:, order], facets.roots[which[order]]
    if mesh.warp is not None and len(order):
        outward = np.einsum(
            "abm,am->bm", invert(mesh.warp.forward(feet, roots)[1])[0], outward
        )
    return own[order], mesh.place(feet, roots), outward / mesh.scale[:, None]
