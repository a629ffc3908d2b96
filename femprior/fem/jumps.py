"""Finding where a coefficient jumps or has a kink, and cutting cells there."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import Mesh, barycentric
from femprior.domains.refine import Edges, local_edges, refine, split
from femprior.fem.samples import Pieces

Coefficient = Callable[[Array, Array], Array]
"""From θ (p, m) and its root cells (m,) to values (m,), which may be infinite or NaN on the boundary."""

SECTIONS = 16  # a search keeps two of so many parts of a segment, ...
ROUNDS = 15  # ... so often, which ends at 3e-14 of its length
# In each round a second difference keeps all its size at a jump, 1/16 or more at a kink, and else 1/64.
JUMP, KINK = 1 / 2, 1 / 32
KINK_ROUNDS = 3  # a kink sinks into the noise in the end, but must first be seen so often
END = 1e-11  # a break this close to the end of a segment lies on its vertex
INSET = 1e-12  # segments are searched this far inside their cell, in case they run along a jump
NOISE = 1e-7  # a smaller relative step is taken for the noise of numerical derivatives
ASIDE = 1e-3  # a survey keeps so far from edges, where single odd points such as beacons tend to lie
POLE_STEPS = (1e-10, 1e-8)  # shares of an edge, at which f times the distance to a break is compared
SURVEY_CELLS = (128, 4096)  # the least and the most cells searched to tell whether there is any jump


def crossings(
    f: Coefficient, mesh: Mesh, start: Array, stop: Array, roots: Array, kinks: bool = False
) -> Array:
    """The fraction of each flat segment (p, m) at which f jumps or, with `kinks`, bends sharply; else NaN."""
    fractions, previous = np.full(len(roots), np.nan), np.zeros(len(roots))
    alive, low, width = np.arange(len(roots)), np.full(len(roots), END), 1 - 2 * END
    # Closer to an end than this, a singularity on the boundary shows as noise, and noise as a jump.
    margin = 2 * END + mesh.rounding / np.abs(stop - start).max(axis=0)
    for done in range(1, ROUNDS + 1):
        if not len(alive):
            break
        t = low + width / SECTIONS * np.arange(SECTIONS + 1)[:, None]
        flat = start[:, None, alive] + t * (stop - start)[:, None, alive]
        own = np.tile(roots[alive], len(t))
        with np.errstate(all="ignore"):
            values = f(mesh.place(flat.reshape(len(flat), -1), own), own).reshape(t.shape)
            bends = np.abs(values[2:] - 2 * values[1:-1] + values[:-2])
        bends[~np.isfinite(bends)] = 0
        part, size = bends.argmax(axis=0), bends.max(axis=0)
        low, width = low + width / SECTIONS * part, width * 2 / SECTIONS
        sharp = size > previous * (KINK if kinks else JUMP)
        clear = size > NOISE * np.abs(values[part, np.arange(len(alive))])
        found = sharp & (clear if done == ROUNDS else ~clear & (kinks and done > KINK_ROUNDS))
        found &= np.minimum(low, 1 - low - width) > margin[alive] + width
        if found.any():
            fractions[alive[found]] = _centre(t[1:-1, found], bends[:, found], part[found])
        alive, low, previous = alive[sharp & clear], low[sharp & clear], size[sharp & clear]
    return fractions


def _centre(t: Array, bends: Array, part: Array) -> Array:
    """The centre of mass of the second differences (points, m) around the largest: exactly a kink's place."""
    near = bends * (np.abs(np.arange(len(t))[:, None] - part) <= 1)
    near /= near.max(axis=0)
    return t[0] + (near * (t - t[0])).sum(axis=0) / near.sum(axis=0)


def edge_crossings(f: Coefficient, mesh: Mesh, pieces: Pieces, kinks: bool = False) -> Array:
    """The `crossings` (edges, pieces) on each piece's own edges."""
    corners = flat_corners(mesh, pieces)
    blur = mesh.rounding / 4 / np.ptp(corners, axis=1).max(axis=0)
    corners += blur.clip(INSET, 0.1) * (corners.mean(axis=1, keepdims=True) - corners)
    start, stop = (corners[:, ends].reshape(len(corners), -1) for ends in local_edges(mesh.dimension).T)
    roots = np.resize(mesh.roots[pieces.cells], start.shape[1])
    return crossings(f, mesh, start, stop, roots, kinks).reshape(-1, len(pieces.cells))


def flat_corners(mesh: Mesh, pieces: Pieces) -> Array:
    """The corners (p, p + 1, m) of pieces, in the mesh's flat coordinates."""
    return np.einsum("avm,vwm->awm", mesh.points[:, mesh.cells[:, pieces.cells]], barycentric(pieces.corners))


def cut_pieces(pieces: Pieces, fractions: Array, ranks: Array | None = None) -> tuple[Pieces, Array]:
    """Pieces cut at the `fractions` (edges, m) that are numbers, highest rank first; and their parents."""
    p, _, m = pieces.corners.shape
    edge, owner = np.isfinite(fractions).nonzero()
    if ranks is not None:
        order = ranks[edge, owner].argsort(kind="stable")
        edge, owner = edge[order], owner[order]
    start, stop = (pieces.corners[:, ends, owner] for ends in local_edges(p)[edge].T)
    points = np.hstack([pieces.corners.reshape(p, -1), start + fractions[edge, owner] * (stop - start)])
    new_vertices = np.zeros(fractions.shape, np.intp)
    new_vertices[edge, owner] = (p + 1) * m + np.arange(len(edge))
    cells, parents = split(np.arange((p + 1) * m).reshape(p + 1, m), new_vertices)
    return Pieces(pieces.cells[parents], points[:, cells]), parents


def fitted(f: Coefficient, mesh: Mesh, cells: Array, thinnest: float) -> tuple[Mesh, Array]:
    """Cut some cells' edges at f's jumps and kinks, unless within `thinnest` of an end; and the parents."""
    edges = Edges(mesh)
    found = edge_crossings(f, mesh, Pieces.whole(mesh.dimension, cells), kinks=True)
    clear = np.abs(found - 0.5) < 0.5 - thinnest
    chosen, first = np.unique(edges.of_cell[:, cells][clear], return_index=True)
    return edges.cut(chosen, found[clear][first])


def has_jumps(f: Coefficient, mesh: Mesh) -> bool:
    """Whether f is seen to jump, inside cells or from one cell to the next."""
    while mesh.size < SURVEY_CELLS[0]:
        mesh = refine(mesh)
    p, topology = mesh.dimension, mesh.topology
    some = np.arange(0, mesh.size, -(-mesh.size // SURVEY_CELLS[1]))
    inner = Pieces(some, ASIDE / (p + 1) + (1 - ASIDE) * Pieces.whole(p, some).corners)
    if np.isfinite(edge_crossings(f, mesh, inner)).any():
        return True
    # Any point of a facet will do that is unlikely to be special; neighbours list its vertices alike.
    shares = np.sqrt(np.arange(2, p + 2)) / np.sqrt(np.arange(2, p + 2)).sum()
    weights = np.full((p + 1, p + 1), NOISE**1.5)
    weights[topology.elem.refdom.facets, np.arange(p + 1)[:, None]] = shares * (1 - NOISE**1.5)
    theta = mesh.chart(weights[1:])[0].reshape(p, -1)
    values, facets = f(theta, np.tile(mesh.roots, p + 1)), topology.t2f.ravel()
    one_side = np.empty(topology.nfacets)
    one_side[facets] = values
    with np.errstate(invalid="ignore"):
        return bool((np.abs(values - one_side[facets]) > 10 * NOISE * np.median(np.abs(values))).any())


def poles(f: Coefficient, mesh: Mesh, cells: Array) -> Array:
    """Points θ (p, m) within these cells at which f grows like 1/distance or faster, and has no integral."""
    p = mesh.dimension
    # A point pole on an edge can be integrated in two or three dimensions, so the search keeps off edges.
    aside = ASIDE * (p > 1)
    inner = Pieces(cells, aside / (p + 1) + (1 - aside) * Pieces.whole(p, cells).corners)
    fractions = edge_crossings(f, mesh, inner, kinks=True)
    edge, owner = np.isfinite(fractions).nonzero()
    if not len(edge):
        return np.empty((p, 0))
    corners, roots = flat_corners(mesh, inner), mesh.roots[cells[owner]]
    start, stop = (corners[:, ends, owner] for ends in local_edges(p)[edge].T)

    def beside(step: float) -> Array:
        return mesh.place(start + (fractions[edge, owner] + step).clip(END, 1 - END) * (stop - start), roots)

    with np.errstate(all="ignore"):
        near, far = (
            step * np.maximum(f(beside(step), roots), f(beside(-step), roots)) for step in POLE_STEPS
        )
    return beside(0)[:, near > 0.8 * np.abs(far)]
