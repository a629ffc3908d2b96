"""The one path from any mesh to a domain."""

import os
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
from femprior.domains.reader.cells import Block
from femprior.domains.reader.checks import check
from femprior.domains.reader.contents import Contents, from_meshio, from_skfem
from femprior.domains.reader.data import Carrier, named_data
from femprior.domains.reader.files import load
from femprior.domains.reader.lift import Lift, bend
from femprior.domains.reader.limits import MAX_CELLS, require_within
from femprior.domains.reader.nodes import Frame, coincident, frame, slant_order
from femprior.domains.reader.split import Pieces, split
from femprior.domains.topology import distinct_columns
from femprior.errors import InputError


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
        return clean(from_meshio(load(path)), group, merge)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__


def clean(contents: Contents, group: str | int | None, merge: bool) -> Domain:
    """Choose the cells, merge nodes, drop repeats, cut into simplices, bend them, and check the result."""
    chosen = contents.chosen(group)
    blocks = contents.blocks(chosen)
    p = blocks[0].shape.dimension
    pieces_of = {"hexahedron": 6, "wedge": 3}
    require_within(
        sum(len(b.numbers) * pieces_of.get(b.shape.name, b.shape.size - p) for b in blocks),
        MAX_CELLS,
        "simplices",
    )
    progress.report(f"Checking {chosen.sum():,} cells")
    used = np.zeros(len(contents.points), bool)
    for block in blocks:
        used[block.nodes] = True
    nodes = frame(contents.points, used, p)
    merged = coincident(nodes, blocks)
    blocks = [_distinct(block, merged) for block in blocks]
    ranks = merged
    if not all(block.shape.is_simplex for block in blocks):  # by position, so that numbering does not matter
        ranks = slant_order(nodes.flat)[0].argsort().astype(np.int32)[merged]
    pieces = [split(block, nodes, ranks) for block in blocks]
    mesh, lift = _join(pieces, nodes, merged, bool(contents.point_data))
    check(mesh, nodes, allow_gaps=not merge)
    apart = np.arange(len(merged), dtype=np.int32)
    doubled = int((merged != apart).sum())
    if doubled and not merge:
        mesh, lift = _join(pieces, nodes, apart, bool(contents.point_data))
    _ = mesh.topology.edges
    numbers = np.concatenate([part.block.numbers[part.cells] for part in pieces])
    kinds: dict[str, int] = {}
    for block in blocks:
        kind = block.shape.name + ("" if block.is_linear else str(len(block.nodes)))
        kinds[kind] = kinds.get(kind, 0) + len(block.numbers)
    changes = {
        "Merged {:,} coincident nodes. If they form a slit, use --no-merge or merge=False.": doubled * merge,
        "Kept {:,} coincident nodes apart.": doubled * (not merge),
        "Dropped {:,} repeated cells.": chosen.sum() - sum(kinds.values()),
        "Dropped {:,} cells " + ("of lower dimension." if group is None else "outside the group."): (
            ~chosen
        ).sum(),
        "Dropped {:,} unused nodes.": (~used).sum(),
    }
    notes = [note.format(count) for note, count in changes.items() if count]
    if nodes.axes != list(range(p)):
        kept = " and ".join("xyz"[axis] for axis in nodes.axes)
        notes.append(f"Dropped the constant axes: the file's {kept} became {' and '.join('xyz'[:p])}.")
    summary = {
        "cells": sum(kinds.values()),
        "cell_types": kinds,
        "simplices": mesh.size,
        "curved": int(mesh.curved.sum()),
        "groups": list(contents.groups),
        "notes": notes,
    }
    return Meshed(mesh, named_data(contents, Carrier(mesh, lift), numbers), summary)


def _distinct(block: Block, merged: Array) -> Block:
    """The block with only the first of the cells that have the same corners."""
    corners = np.sort(merged[block.corners], axis=0)
    index = distinct_columns(corners)[1]
    return (
        block
        if index.max() + 1 == len(index)
        else block.only(np.sort(np.unique(index, return_index=True)[1]))
    )


def _join(pieces: list[Pieces], nodes: Frame, merged: Array, has_data: bool) -> tuple[Mesh, Lift]:
    """The mesh of all the simplices, in which `merged` says which node stands for each."""
    points, cells, ordered = nodes.flat, [], []
    for part in pieces:
        corners = merged[part.block.corners]
        if not part.block.shape.is_simplex:
            centred = np.unique(part.cells[part.local[0] == len(corners)])
            centres = np.zeros(corners.shape[1], np.int32)
            centres[centred] = points.shape[1] + np.arange(len(centred))
            points = np.hstack([points, points[:, corners[:, centred]].mean(axis=1)])
            corners = np.vstack([corners, centres])[part.local, part.cells]
        order = corners.argsort(axis=0)
        cells.append(np.take_along_axis(corners, order, axis=0))
        ordered.append(replace(part, local=np.take_along_axis(part.local, order, axis=0)))
    used = np.zeros(points.shape[1], bool)
    used[simplices := np.hstack(cells)] = True
    roots = np.arange(simplices.shape[1], dtype=np.int32)
    simplices = (used.cumsum(dtype=np.int32) - 1)[np.ascontiguousarray(simplices)]
    mesh = Mesh(points.compress(used, axis=1), simplices, nodes.origin, nodes.scale, roots)
    with np.errstate(divide="ignore", invalid="ignore"):  # cells of no size are refused next
        lift, warp = bend(mesh, ordered, nodes, merged, has_data)
    return replace(mesh, warp=warp), lift
