"""A file's point and cell data, as functions of θ."""

import keyword
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from femprior.arrays import Array
from femprior.domains.curved import PolynomialWarp
from femprior.domains.domain import Data
from femprior.domains.locate import cell_of, locate, simplices_of
from femprior.domains.mesh import Mesh
from femprior.domains.polynomial import PiecewisePolynomial
from femprior.domains.reader.contents import Contents
from femprior.domains.reader.interpolation import Interpolation
from femprior.domains.simplex import barycentric
from femprior.errors import InputError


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
    """Values (*shape, nodes), interpolated as the coordinates are; NaN outside."""

    mesh: Mesh
    interpolation: Interpolation
    values: Array

    @cached_property
    def _interpolant(self) -> tuple[PiecewisePolynomial, Array]:
        """The polynomials, and which components have no negative value at a node."""
        rows = self.values.reshape(-1, self.values.shape[-1])
        on_lattice = self.interpolation(rows)
        pieces = PiecewisePolynomial(
            simplices_of(self.mesh), on_lattice, self.interpolation.degree
        )
        return pieces, np.flatnonzero(~(rows.real < 0).any(axis=1))

    def __call__(self, theta: Array, roots: Array | None = None) -> Array:
        mesh = self.mesh
        if roots is None:
            roots, reference = locate(mesh, theta)
            flat = np.einsum("amk,km->am", mesh.corners(roots), barycentric(reference))
        else:
            flat = (theta - mesh.origin[:, None]) / mesh.scale[:, None]
            if isinstance(mesh.warp, PolynomialWarp):
                flat = mesh.warp.backward_in(flat, roots, mesh.slack)
        interpolant, never_negative = self._interpolant
        values = interpolant(flat, roots)[:, 0]
        for row in never_negative:  # between the nodes a polynomial can dip below zero
            np.maximum(values[row].real, 0, out=values[row].real)
        values[:, roots < 0] = np.nan
        return values.reshape(*self.values.shape[:-1], -1)


def _ambiguous(name: str, choices: list[str], *points: object) -> Array:
    """A name that several arrays share is refused only when it is used."""
    raise InputError(
        f"The mesh has several arrays named {name!r}. Write {' or '.join(choices)}."
    )


def named_data(
    contents: Contents, mesh: Mesh, interpolation: Interpolation
) -> dict[str, Data]:
    """The data of a file, under names that formulas can use."""
    p = mesh.dimension
    # The file's number for the cell of each simplex.
    numbers = np.hstack(
        [part.block.numbers[part.cells] for part in interpolation.parts]
    )
    found: dict[str, list[Data]] = defaultdict(list)
    for name, values in contents.point_data.items():
        found[_identifier(name)].append(
            PointData(mesh, interpolation, _tensor(values, p))
        )
    for name, values in contents.cell_data.items():
        found[_identifier(name)].append(CellData(mesh, _tensor(values[numbers], p)))

    # Arrays that share the name F become F_point and F_cell, or else F_0, F_1, ...
    data = {name: fields[0] for name, fields in found.items()}
    for name, fields in found.items():
        if len(fields) > 1:
            two_kinds = list(map(type, fields)) == [PointData, CellData]
            labels = ("point", "cell") if two_kinds else range(len(fields))
            names = [f"{name}_{label}" for label in labels]
            data = dict(zip(names, fields, strict=True)) | data
            data[name] = partial(_ambiguous, name, names)

    # The components of a vector v are also v_0, v_1, ...
    for name, field in list(data.items()):
        if isinstance(field, PointData | CellData) and field.values.ndim == 2:
            for index, row in enumerate(field.values):
                data.setdefault(f"{name}_{index}", replace(field, values=row))
    return data


def _identifier(name: str) -> str:
    name = re.sub(r"\W+", "_", name.strip())
    is_usable = name.isidentifier() and not keyword.iskeyword(name)
    return name if is_usable else "data_" + name


def _tensor(values: Array, p: int) -> Array:
    """Rows (count, ...) as (*shape, count), without VTK's padding to 3-D."""
    values = values.astype(complex if values.dtype.kind == "c" else float)
    shapes: dict[int, tuple[int, ...]] = {9: (3, 3), p * p: (p, p), 1: ()}
    values = values.reshape(len(values), *shapes.get(values[0].size, values.shape[1:]))
    if values.shape[1:] in ((3,), (3, 3)):
        unpadded = values[:, :p, :p] if values.ndim == 3 else values[:, :p]
        if np.count_nonzero(unpadded) == np.count_nonzero(values):
            values = unpadded
    return np.ascontiguousarray(np.moveaxis(values, 0, -1))
