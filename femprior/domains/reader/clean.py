"""The one path from any mesh to a domain."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import meshio
import numpy as np
import skfem

from femprior import progress
from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.domains.mesh import Mesh
from femprior.domains.meshed import Meshed
from femprior.domains.reader.cells import Block, Element
from femprior.domains.reader.checks import check
from femprior.domains.reader.contents import Contents, from_meshio, from_skfem
from femprior.domains.reader.data import Carrier, named_data
from femprior.domains.reader.files import load
from femprior.domains.reader.lift import Lift, bend, shape_functions
from femprior.domains.reader.limits import MAX_CELLS, require_within
from femprior.domains.reader.nodes import Frame, coincident, frame
from femprior.domains.reader.split import Pieces, split_all
from femprior.domains.topology import distinct_columns
from femprior.errors import InputError

NOTES = {
    "merged_nodes": "Merged {:,} coincident nodes. If they form a slit, use --no-merge or merge=False.",
    "repeated_cells": "Dropped {:,} repeated cells.",
    "other_cells": "Dropped {:,} cells of lower dimension or outside the group.",
    "unused_nodes": "Dropped {:,} unused nodes.",
}


def read_mesh(source: Any, *, group: str | int | None = None, merge: bool = True) -> Domain:
    """The domain that a mesh covers, curved cells included.

    `source` is a path, a `meshio.Mesh` or a `skfem.Mesh`. `group` chooses one physical group, by name or
    number. `merge=False` keeps coincident nodes apart, so that a doubled seam is a slit.
    """
    if isinstance(source, meshio.Mesh):
        return clean(from_meshio([source]), group, merge)
    if isinstance(source, skfem.Mesh):
        return clean(from_skfem(source), group, merge)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"{source!r:.80} is not a domain. Give fp.interval, fp.box, fp.ball, fp.polygon, "
            "the path of a mesh file, a meshio.Mesh or a skfem.Mesh."
        )
    path = Path(os.path.expanduser(source))
    progress.report(f"Reading {path.name}")
    try:
        return clean(load(path), group, merge)
    except InputError as error:
        where = path if group is None else f"{path}, group {group!r}"
        raise InputError(f"{where}: {error}") from error.__cause__


def clean(contents: Contents, group: str | int | None, merge: bool) -> Domain:
    """Choose the cells, merge nodes, drop repeats, cut into simplices, bend them, and check the result."""
    chosen = contents.chosen(group)
    blocks = contents.blocks(chosen)
    require_within(
        sum(len(block.numbers) * block.shape.simplices for block in blocks), MAX_CELLS, "simplices"
    )
    progress.report(f"Checking {chosen.sum():,} cells")
    used = np.zeros(len(contents.points), bool)
    for block in blocks:
        used[block.nodes] = True
    nodes = frame(contents.points, used, blocks[0].shape.dimension)
    blocks = [_ends_first(block, nodes.flat[0]) if block.shape.name == "line" else block for block in blocks]
    merged, apart = coincident(nodes, blocks), np.arange(len(used), dtype=np.int32)
    blocks = [_distinct(block, merged) for block in blocks]
    pieces = split_all(blocks, nodes, merged)
    elements = shape_functions(blocks, nodes, merged, has_data=bool(contents.point_data))
    mesh, lift = _join(pieces, elements, nodes, merged)
    check(mesh, nodes, allow_gaps=not merge)  # a slit is checked closed, so that its sides must match
    doubled = int((merged != apart).sum())
    if doubled and not merge:
        mesh, lift = _join(pieces, elements, nodes, apart)
    _ = mesh.topology.edges
    changes = {
        "merged_nodes": doubled if merge else 0,
        "repeated_cells": int(chosen.sum()) - sum(len(block.numbers) for block in blocks),
        "other_cells": int((~chosen).sum()),
        "unused_nodes": int((~used).sum()),
    }
    summary = _summary(mesh, blocks, changes, nodes.axes) | {"groups": list(contents.groups)}
    numbers = np.concatenate([part.block.numbers[part.cells] for part in pieces])
    return Meshed(mesh, named_data(contents, Carrier(mesh, lift), numbers), summary)


def _summary(mesh: Mesh, blocks: list[Block], changes: dict[str, int], axes: list[int]) -> dict[str, Any]:
    kinds: Counter[str] = Counter()
    for block in blocks:
        kinds[block.shape.name + ("" if block.is_linear else str(len(block.nodes)))] += len(block.numbers)
    notes = [NOTES[change].format(count) for change, count in changes.items() if count]
    if axes != list(range(mesh.dimension)):
        kept, called = (" and ".join("xyz"[axis] for axis in some) for some in (axes, range(len(axes))))
        notes.append(f"Dropped the constant axes: the file's {kept} became {called}.")
    counts = {"cells": kinds.total(), "simplices": mesh.size, "curved_simplices": int(mesh.curved.sum())}
    return counts | {"cell_types": dict(kinds), "notes": notes}


def _ends_first(block: Block, x: Array) -> Block:
    """Some formats list the middle of a line between its ends."""
    order = np.roll(x[block.nodes].argsort(axis=0), 1, axis=0)
    return replace(block, nodes=np.take_along_axis(block.nodes, order, axis=0))


def _distinct(block: Block, merged: Array) -> Block:
    """The block with only the first of the cells that have the same corners."""
    index = distinct_columns(np.sort(merged[block.corners], axis=0))[1]
    if index.max() + 1 == len(index):
        return block
    first = np.sort(np.unique(index, return_index=True)[1])
    return Block(block.shape, block.nodes[:, first], block.numbers[first])


def _join(
    pieces: list[Pieces], elements: list[Element | None], nodes: Frame, vertex: Array
) -> tuple[Mesh, Lift]:
    """The mesh of all the simplices, in which `vertex` says which node stands for each."""
    points, cells, ordered = nodes.flat, [], []
    for part in pieces:
        corners = vertex[part.block.corners]
        if not part.block.shape.is_simplex:
            centred = np.unique(part.cells[part.local[0] == len(corners)])
            centres = np.zeros(corners.shape[1], np.int32)
            centres[centred] = points.shape[1] + np.arange(len(centred))
            points = np.hstack([points, points[:, corners[:, centred]].mean(axis=1)])
            corners = np.vstack([corners, centres])[part.local, part.cells]
        order = corners.argsort(axis=0)
        cells.append(np.take_along_axis(corners, order, axis=0))
        ordered.append(replace(part, local=np.take_along_axis(part.local, order, axis=0)))
    simplices, used = np.ascontiguousarray(np.hstack(cells)), np.zeros(points.shape[1], bool)
    used[simplices] = True
    points, simplices = points.compress(used, axis=1), (used.cumsum(dtype=np.int32) - 1)[simplices]
    mesh = Mesh(points, simplices, nodes.origin, nodes.scale, np.arange(simplices.shape[1], dtype=np.int32))
    with np.errstate(divide="ignore", invalid="ignore"):  # cells of no size are refused later
        return bend(mesh, Lift(ordered, elements), nodes)
