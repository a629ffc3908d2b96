"""The one path from any mesh to a domain."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import meshio
import numpy as np
import skfem

from femprior import progress
from femprior.arrays import Array
from femprior.domains.domain import Domain, Info
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import Meshed
from femprior.domains.reader.cells import Block, Element
from femprior.domains.reader.checks import check
from femprior.domains.reader.contents import Contents, from_meshio, from_skfem
from femprior.domains.reader.data import named_data
from femprior.domains.reader.files import load
from femprior.domains.reader.interpolation import Interpolation, curve, needed_elements
from femprior.domains.reader.limits import MAX_CELLS, require_within
from femprior.domains.reader.nodes import Nodes, coincident, flat_nodes
from femprior.domains.reader.split import Triangulation, triangulate
from femprior.domains.topology import distinct_columns
from femprior.errors import InputError

MeshSource: TypeAlias = str | os.PathLike[str] | meshio.Mesh | skfem.Mesh


def read_mesh(
    source: MeshSource, *, group: str | int | None = None, merge: bool = True
) -> Domain:
    """The domain that a mesh covers, curved cells included.

    Parameters
    ----------
    source : str, path, meshio.Mesh or skfem.Mesh
        A mesh, or its file. The extension gives the format.
    group : str or int, optional
        The name or number of the one physical group to use. By default all cells of
        the highest dimension are used.
    merge : bool, default True
        Whether to merge coincident nodes. If False, a doubled seam is a slit.

    Returns
    -------
    Domain
        Its `data` are the mesh's point and cell data.

    Raises
    ------
    InputError
        If the file cannot be read, or its cells do not cover a domain exactly once.

    Examples
    --------
    >>> import femprior as fp
    >>> import meshio
    >>> points = [(0, 0), (2, 0), (2, 1), (0, 1)]
    >>> mesh = meshio.Mesh(points, [("quad", [(0, 1, 2, 3)])])
    >>> round(fp.read_mesh(mesh).measure, 6)
    2.0
    """
    if isinstance(source, skfem.Mesh):
        source = from_skfem(source)
    if isinstance(source, meshio.Mesh):
        return _domain(from_meshio([source]), group, merge)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"{source!r:.80} is not a domain. Give fp.interval, fp.box, fp.ball, "
            "fp.polygon, the path of a mesh file, a meshio.Mesh or a skfem.Mesh."
        )
    path = Path(os.path.expanduser(source))
    progress.report(f"Reading {path.name}")
    try:
        return _domain(load(path), group, merge)
    except InputError as error:
        where = path if group is None else f"{path}, group {group!r}"
        raise InputError(f"{where}: {error}") from error.__cause__


def _domain(contents: Contents, group: str | int | None, merge: bool) -> Domain:
    # Choose the cells.
    chosen = contents.chosen(group)
    blocks = contents.blocks(chosen)
    count = sum(len(block.numbers) * block.shape.simplices for block in blocks)
    require_within(count, MAX_CELLS, "simplices")
    progress.report(f"Checking {chosen.sum():,} cells")

    # Merge coincident nodes, and drop repeated cells.
    used = np.zeros(len(contents.points), bool)
    for block in blocks:
        used[block.nodes] = True
    nodes = flat_nodes(contents.points, used, blocks[0].shape.dimension)
    blocks = [_ends_first(block, nodes) for block in blocks]
    merged = coincident(nodes, blocks)
    blocks = [_without_repeats(block, merged) for block in blocks]

    # Cut into simplices and check them. A slit is checked closed, so that its two
    # sides must match, and is opened afterwards.
    parts = triangulate(blocks, nodes, merged)
    elements = needed_elements(blocks, nodes, merged, bool(contents.point_data))
    mesh, interpolation = _join(parts, elements, nodes, merged)
    check(mesh, nodes, allow_gaps=not merge)
    unmerged = np.arange(len(used), dtype=np.int32)
    doubled = (merged != unmerged).sum()
    if doubled and not merge:
        mesh, interpolation = _join(parts, elements, nodes, unmerged)
    _ = mesh.topology.edges  # found once here, for every problem on this domain

    kinds: Counter[str] = Counter()
    for block in blocks:
        kinds[block.kind] += len(block.numbers)
    info = Info(
        cells=kinds.total(),
        simplices=mesh.size,
        curved_simplices=int(mesh.curved.sum()),
        cell_types=dict(kinds),
        notes=_notes(nodes, used, chosen, kinds.total(), doubled if merge else 0),
        groups=list(contents.groups),
    )
    return Meshed(mesh, named_data(contents, mesh, interpolation), info)


def _notes(
    nodes: Nodes, used: Array, chosen: Array, kept: int, merged: int
) -> list[str]:
    """What the cleaning has changed, in words.

    `used` and `chosen` are masks of the file's nodes and cells. `kept` counts the cells
    that remain, and `merged` the nodes that gave way to others.
    """
    slit = "If they form a slit, use --no-merge or merge=False."
    changes = {
        "Merged {:,} coincident nodes. " + slit: merged,
        "Dropped {:,} repeated cells.": chosen.sum() - kept,
        "Dropped {:,} cells of lower dimension or outside the group.": (~chosen).sum(),
        "Dropped {:,} unused nodes.": (~used).sum(),
    }
    notes = [note.format(count) for note, count in changes.items() if count]
    p = len(nodes.axes)
    if nodes.axes != list(range(p)):
        old = " and ".join("xyz"[axis] for axis in nodes.axes)
        new = " and ".join("xyz"[:p])
        notes.append(f"Dropped the constant axes: the file's {old} became {new}.")
    return notes


def _ends_first(block: Block, nodes: Nodes) -> Block:
    """Put the two ends of each line first. Some formats list its nodes along it."""
    if block.shape.name != "line":
        return block
    order = np.roll(nodes.flat[0, block.nodes].argsort(axis=0), 1, axis=0)
    return replace(block, nodes=np.take_along_axis(block.nodes, order, axis=0))


def _without_repeats(block: Block, merged: Array) -> Block:
    """Keep only the first of the cells that have the same corners."""
    index = distinct_columns(np.sort(merged[block.corners], axis=0))[1]
    if index.max() + 1 == len(index):
        return block
    first = np.sort(np.unique(index, return_index=True)[1])
    return Block(block.shape, block.nodes[:, first], block.numbers[first])


def _join(
    parts: list[Triangulation],
    elements: list[Element | None],
    nodes: Nodes,
    merged: Array,
) -> tuple[Mesh, Interpolation]:
    """The mesh of all the simplices, in which the node merged[k] stands for node k."""
    points = nodes.flat
    cells = []
    ascending_parts = []
    for part in parts:
        corners = merged[part.block.corners]
        if not part.block.shape.is_simplex:
            # Add a point for each cell that was cut from its centre.
            centred = np.unique(part.cells[part.local[0] == len(corners)])
            centres = np.zeros(corners.shape[1], np.int32)
            centres[centred] = points.shape[1] + np.arange(len(centred))
            points = np.hstack([points, points[:, corners[:, centred]].mean(axis=1)])
            corners = np.vstack([corners, centres])[part.local, part.cells]
        order = corners.argsort(axis=0)
        cells.append(np.take_along_axis(corners, order, axis=0))
        local = np.take_along_axis(part.local, order, axis=0)
        ascending_parts.append(replace(part, local=local))

    # Keep only the points that are vertices, in their order.
    simplices = np.hstack(cells)
    used = np.zeros(points.shape[1], bool)
    used[simplices] = True
    simplices = (used.cumsum(dtype=np.int32) - 1)[simplices]
    mesh = Mesh.unrefined(
        points.compress(used, axis=1), simplices, nodes.origin, nodes.scale
    )
    # Cells of no size divide by zero here, and `check` refuses them.
    with np.errstate(divide="ignore", invalid="ignore"):
        return curve(mesh, Interpolation(ascending_parts, elements), nodes)
