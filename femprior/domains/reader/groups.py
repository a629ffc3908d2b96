"""The named groups of cells, from the several ways in which meshio gives them."""

import re
from contextlib import suppress

import meshio
import numpy as np

from femprior.arrays import Array

# The names of the integer cell data that number the groups, in one format or another.
GROUP_TAGS = (
    r"gmsh:physical|\w+:(ref|index|material|zone|group_ids)"
    r"|cell_tags|CellEntityIds|mat_id|material"
)

# The cells of each group, which is known by its name or by (tag, dimension).
Members = dict[str | tuple[int, int], Array]


def cell_dimensions(mesh: meshio.Mesh) -> Array:
    """The dimension of each cell."""
    dimensions = np.array([block.dim for block in mesh.cells], np.int8)
    return dimensions.repeat([len(block) for block in mesh.cells])


def groups_of(mesh: meshio.Mesh) -> list[tuple[str, str, Array]]:
    """The name, number and cells of each group, those of the top dimension last."""
    dimensions = cell_dimensions(mesh)
    gmsh_names = {}
    for name, value in mesh.field_data.items():
        gmsh_names[tuple(np.ravel(value)[:2].tolist())] = [name]
    med_names = getattr(mesh, "cell_tags", {})
    groups = []
    for key, members in (_from_tags(mesh, dimensions) | _from_sets(mesh)).items():
        if not members.size:
            continue
        if isinstance(key, str):
            groups.append((key, "", members))
            continue
        tag, dimension = key
        names = gmsh_names.get(key, med_names.get(tag))
        if names or dimension == dimensions.max():
            groups += [(name, str(tag), members) for name in names or [str(tag)]]
    return sorted(groups, key=lambda group: dimensions[group[2][0]])


def _from_sets(mesh: meshio.Mesh) -> Members:
    starts = np.cumsum([0, *map(len, mesh.cells)])
    sets = {}
    for key, parts in mesh.cell_sets.items():
        if str(key).startswith("gmsh:"):
            continue
        with suppress(IndexError, TypeError, ValueError):  # meshio garbles some sets
            members = []
            for block, part in enumerate(parts):
                if part is not None:
                    numbers = np.arange(starts[block], starts[block + 1])
                    members.append(numbers[np.asarray(part, int).ravel()])
            sets[key] = np.concatenate(members)
    for key, marks in mesh.cell_data.items():
        if key.startswith("skfem:s:"):
            sets[key.removeprefix("skfem:s:")] = np.flatnonzero(np.concatenate(marks))
    return sets


def _from_tags(mesh: meshio.Mesh, dimensions: Array) -> Members:
    name = next((key for key in mesh.cell_data if re.fullmatch(GROUP_TAGS, key)), None)
    parts = mesh.cell_data.get(name, [])
    tags = np.concatenate([np.empty(0, int), *map(np.ravel, parts)])
    if tags.shape != dimensions.shape or tags.dtype.kind not in "iuf" or not tags.any():
        return {}
    if not np.isfinite(tags).all() or (tags % 1).any():
        return {}
    keys = 4 * tags.astype(np.int64) + dimensions  # a dimension is below 4
    order = keys.argsort(kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return {divmod(int(keys[run[0]]), 4): run for run in runs}
