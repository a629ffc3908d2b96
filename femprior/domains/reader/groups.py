"""The named groups of cells, from the several ways in which meshio gives them."""

import re
from contextlib import suppress

import meshio
import numpy as np

from femprior.arrays import Array
from femprior.domains.reader.cells import equal_columns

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
    gmsh_names = {
        tuple(np.ravel(value)[:2].tolist()): [name]
        for name, value in mesh.field_data.items()
    }
    med_names = getattr(mesh, "cell_tags", {})
    groups = []
    for key, members in (_from_tags(mesh, dimensions) | _from_sets(mesh)).items():
        if isinstance(key, str):
            # `abaqus` numbers the pieces of a set after a null character.
            groups.append((key.partition("\0")[0], "", members))
            continue
        tag, dimension = key
        names = gmsh_names.get(key, med_names.get(tag))
        if names or dimension == dimensions.max():
            groups += [(name, str(tag), members) for name in names or [str(tag)]]
    groups = [group for group in groups if group[0] and group[2].size]
    return sorted(groups, key=lambda group: dimensions[group[2][0]])


def _from_sets(mesh: meshio.Mesh) -> Members:
    starts = np.cumsum([0, *map(len, mesh.cells)])
    sets = {}
    for key, parts in mesh.cell_sets.items():
        if str(key).startswith("gmsh:"):
            continue
        with suppress(IndexError, TypeError, ValueError):  # meshio garbles some sets
            sets[key] = np.concatenate(
                [
                    np.arange(starts[k], starts[k + 1])[np.asarray(part, int).ravel()]
                    for k, part in enumerate(parts)
                    if part is not None
                ]
            )
    for key, marks in mesh.cell_data.items():
        if key.startswith("skfem:s:"):
            sets[key.removeprefix("skfem:s:")] = np.flatnonzero(np.concatenate(marks))
    return sets


def _from_tags(mesh: meshio.Mesh, dimensions: Array) -> Members:
    name = next((key for key in mesh.cell_data if re.fullmatch(GROUP_TAGS, key)), None)
    parts = mesh.cell_data.get(name, [])
    tags = np.concatenate([np.empty(0, int), *map(np.ravel, parts)])
    if tags.shape != dimensions.shape or tags.dtype.kind not in "iuf":
        return {}
    if not tags.any() or np.modf(tags)[0].any() or np.isinf(tags).any():
        return {}
    keys = 4 * tags.astype(np.int64) + dimensions  # a dimension is below 4
    return {divmod(int(key), 4): cells for (key,), cells in equal_columns(keys[None])}
