"""A file's point and cell data, as functions of θ."""

import keyword
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from femprior.arrays import Array
from femprior.domains.curved import PolynomialWarp
from femprior.domains.domain import Data
from femprior.domains.locate import Charts, cell_of, locate, rounding
from femprior.domains.mesh import Mesh, barycentric
from femprior.domains.polynomial import Piecewise
from femprior.domains.reader.contents import Contents
from femprior.domains.reader.lift import Lift
from femprior.errors import InputError


@dataclass(frozen=True, eq=False)
class Carrier:
    """The root mesh that all data of a file share."""

    mesh: Mesh
    lift: Lift

    @cached_property
    def charts(self) -> Charts:
        return Charts(self.mesh.points.take(self.mesh.cells, axis=1))

    def find(self, theta: Array, roots: Array | None) -> tuple[Array, Array]:
        """The flat points and their cells, which are −1 outside the mesh."""
        mesh = self.mesh
        if roots is None:
            cells, reference = locate(mesh, theta)
            return np.einsum("amk,km->am", mesh.corners(cells), barycentric(reference)), cells
        unit = (theta - mesh.origin[:, None]) / mesh.scale[:, None]
        if isinstance(mesh.warp, PolynomialWarp):
            return mesh.warp.restore(unit, roots, rounding(mesh)), roots
        return unit, roots


@dataclass(frozen=True, eq=False)
class CellData:
    """One value (*shape, cells) in each root cell; NaN outside the mesh."""

    mesh: Mesh
    values: Array

    def __call__(self, theta: Array, roots: Array | None = None) -> Array:
        if roots is not None:
            return self.values.take(roots, axis=-1)
        cells = cell_of(self.mesh, theta)
        return np.where(cells < 0, np.nan, self.values.take(cells, axis=-1))


@dataclass(frozen=True, eq=False)
class PointData:
    """Values (*shape, nodes), interpolated as the coordinates are; NaN outside the mesh."""

    carrier: Carrier
    values: Array

    @cached_property
    def _interpolant(self) -> tuple[Piecewise, Array]:
        rows, lift = self.values.reshape(-1, self.values.shape[-1]), self.carrier.lift
        never_negative = np.flatnonzero(~(rows.real < 0).any(axis=1))
        return Piecewise(self.carrier.charts, lift(rows), lift.degree), never_negative

    def __call__(self, theta: Array, roots: Array | None = None) -> Array:
        flat, cells = self.carrier.find(theta, roots)
        interpolant, never_negative = self._interpolant
        values = interpolant(flat, cells)[:, 0]
        for row in never_negative:  # a polynomial through such values can dip below zero
            np.maximum(values[row].real, 0, out=values[row].real)
        if roots is None:
            values[:, cells < 0] = np.nan
        return values.reshape(*self.values.shape[:-1], -1)


@dataclass(frozen=True)
class Ambiguous:
    """A name that several arrays share. It is refused only when it is used."""

    name: str
    choices: list[str]

    def __call__(self, theta: Array, roots: Array | None = None) -> Array:
        raise InputError(
            f"The mesh has several arrays named {self.name!r}. Write {' or '.join(self.choices)}."
        )


def named_data(contents: Contents, carrier: Carrier, numbers: Array) -> dict[str, Data]:
    """The data under names that formulas can use. `numbers` gives the file's cell for each simplex."""
    mesh, p = carrier.mesh, carrier.mesh.dimension
    found: dict[str, list[tuple[str, Data]]] = defaultdict(list)
    for name, values in contents.point_data.items():
        found[_identifier(name)].append(("point", PointData(carrier, _tensor(values, p))))
    for name, values in contents.cell_data.items():
        found[_identifier(name)].append(("cell", CellData(mesh, _tensor(values[numbers], p))))
    data: dict[str, Data] = {name: fields[0][1] for name, fields in found.items()}
    for name, fields in found.items():
        if len(fields) > 1:
            kinds = [kind for kind, _ in fields]
            labels = kinds if len(set(kinds)) == len(kinds) else range(len(kinds))
            choices = {f"{name}_{label}": field for label, (_, field) in zip(labels, fields, strict=True)}
            data = choices | data | {name: Ambiguous(name, list(choices))}
    for name, field in list(data.items()):
        if isinstance(field, PointData | CellData) and field.values.ndim == 2:  # formulas have no indices
            for index, row in enumerate(field.values):
                data.setdefault(f"{name}_{index}", replace(field, values=row))
    return data


def _identifier(name: str) -> str:
    name = re.sub(r"\W+", "_", name.strip())
    return name if name.isidentifier() and not keyword.iskeyword(name) else "data_" + name


def _tensor(values: Array, p: int) -> Array:
    """Rows (count, ...) as (*shape, count), less the zeros with which VTK pads vectors and tensors to 3-D."""
    values = values.astype(complex if values.dtype.kind == "c" else float)
    shapes: dict[int, tuple[int, ...]] = {9: (3, 3), p * p: (p, p), 1: ()}
    values = values.reshape(len(values), *shapes.get(values[0].size, values.shape[1:]))
    if values.shape[1:] == (3,) and not values[:, p:].any():
        values = values[:, :p]
    elif values.shape[1:] == (3, 3) and not values[:, p:].any() and not values[:, :, p:].any():
        values = values[:, :p, :p]
    return np.ascontiguousarray(np.moveaxis(values, 0, -1))
