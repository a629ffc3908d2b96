"""What is examined: a function of θ, on segments or cells of Θ."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from femprior.arrays import Array, in_batches
from femprior.domains.mesh import Mesh
from femprior.domains.refine import local_edges
from femprior.fields import Field
from femprior.fields.formula import Formula

ACCURACY = 1e-10
SUMS = 128  # of a sketch

Coefficient = Callable[[Array, Any], Array]
"""From θ (p, m) and its root cells (m,) or None to values (..., m), which need not be
finite.
"""

Enclosure = Callable[[Array], tuple[Array, Array]]
"""From vertices (p, V, m) to a low and a high bound (..., m) on each convex hull."""


@dataclass(frozen=True)
class Subject:
    """A function of θ, and enclosures of the formulas that it is made of.

    Attributes
    ----------
    values
        The function. Complex values count as two real ones.
    enclosures, term_enclosures, slope_enclosures
        Those of the formulas, of their `terms` and of their gradients. A Python
        function has none.
    exact
        Whether its jumps are meant. If not, small ones are taken for rounding.
    is_density
        Whether a spike of any width may hold most of its integral. Then a cell counts
        as holding one unless the enclosures clear it.
    accuracy
        The share of its range below which a feature is ignored.
    noise, relative_noise
        The error of its values that is known beforehand, as a share of the largest
        and of each one itself.
    cost
        How many numbers it takes to evaluate the function at one point.
    margin
        The flat distance that the fits keep from a singular point. Nearer to one that
        is removable, as in (1 − exp(−x))/x, a function's values are only rounding.
    sketch
        A matrix with one nonzero in each column, that is applied to the values.
    """

    values: Coefficient
    enclosures: tuple[Enclosure, ...] = ()
    term_enclosures: tuple[Enclosure, ...] = ()
    slope_enclosures: tuple[Enclosure, ...] = ()
    exact: bool = False
    is_density: bool = False
    accuracy: float = ACCURACY
    noise: float = 0.0
    relative_noise: float = np.inf
    cost: int = 1
    margin: float = 0.0
    sketch: csc_array | None = None

    @classmethod
    def of(cls, values: Coefficient, *fields: Field, cost: int = 1) -> "Subject":
        """A function that is computed from these fields."""
        varying = [field for field in fields if field.constant is None]
        slopes = [field.derivative for field in varying if field.derivative]
        formulas = [field.formula for field in varying if field.formula]
        return cls(
            values,
            tuple(formula.watched.enclose for formula in formulas),
            tuple(partial(_enclosed_terms, formula) for formula in formulas),
            tuple(slope.formula.distinct.enclose for slope in slopes if slope.formula),
            exact=bool(fields) and len(slopes) == len(varying),
            noise=max([0, *(field.noise for field in fields)]),
            relative_noise=max([0, *(field.relative_noise for field in fields)]),
            cost=max([cost, *(field.cost for field in varying)]),
        )

    def __call__(self, theta: Array, roots: Array | None) -> Array:
        """The values as real rows (e, m)."""

        def rows(some: Array) -> Array:
            own = None if roots is None else roots[some]
            return self.summed(real_rows(self.values(theta[:, some], own)))

        with np.errstate(all="ignore"):
            return in_batches(rows, np.arange(theta.shape[1]), self.cost)

    @property
    def revealing(self) -> tuple[Enclosure, ...]:
        """The enclosures in which a narrow feature shows, however faint it is."""
        return self.enclosures + self.slope_enclosures

    def is_continuous(self, vertices: Array) -> bool:
        """Whether its slopes are known to be bounded on hulls (p, V, m)."""
        bounds = (each(vertices) for each in self.slope_enclosures)
        return self.exact and all(np.isfinite(each).all() for each in bounds)

    def summed(self, rows: Array) -> Array:
        """Values (e, m) after the sketch, if there is one."""
        return rows if self.sketch is None else self.sketch @ rows

    def sketched(self, sizes: Array) -> "Subject":
        """The function, with a few sums in place of many entries of these sizes (e,).

        Each entry goes into one sum, divided by its size and with a random weight, so
        that its jumps and kinks show there and cancel no other's. That is a count
        sketch (Charikar, Chen and Farach-Colton, "Finding frequent items in data
        streams").
        """
        if len(sizes) <= 2 * SUMS:
            return self
        shares = np.random.default_rng(0).uniform(-1, 1, len(sizes))
        weights = (shares + np.sign(shares)) / sizes
        columns = np.arange(len(sizes))
        return replace(self, sketch=csc_array((weights, (columns % SUMS, columns))))

    def along(self, curve: Callable[[Array], Array]) -> "Subject":
        """The function of s that this one is on a curve from s (m,) to θ (p, m)."""

        def on_curve(enclosures: tuple[Enclosure, ...]) -> tuple[Enclosure, ...]:
            return tuple(partial(_enclosed_along, each, curve) for each in enclosures)

        return replace(
            self,
            values=partial(_values_along, self.values, curve),
            enclosures=on_curve(self.enclosures),
            term_enclosures=on_curve(self.term_enclosures),
            slope_enclosures=on_curve(self.slope_enclosures),
        )


@dataclass(frozen=True)
class Simplices:
    """Segments, triangles or tetrahedra in the flat coordinates of a mesh.

    Each has V `corners` (p, V, m), and lies in one of the mesh's root cells `roots`
    (m,).
    """

    mesh: Mesh
    corners: Array
    roots: Array

    @classmethod
    def cells_of(cls, mesh: Mesh, cells: Array | slice = slice(None)) -> "Simplices":
        return cls(mesh, mesh.points[:, mesh.cells[:, cells]], mesh.roots[cells])

    def __len__(self) -> int:
        return len(self.roots)

    def __getitem__(self, which: Array | slice) -> "Simplices":
        return Simplices(self.mesh, self.corners[:, :, which], self.roots[which])

    @cached_property
    def widths(self) -> Array:
        """The largest extent (m,) of each simplex along a flat axis."""
        return np.ptp(self.corners, axis=1).max(axis=0)

    @cached_property
    def finest(self) -> Array:
        """The share (m,) of each simplex below which rounding blurs its points."""
        return self.mesh.rounding / np.maximum(self.widths, self.mesh.rounding)

    @property
    def centres(self) -> Array:
        """θ (p, m) at the centroid of each simplex."""
        return self.placed(self.corners.mean(axis=1, keepdims=True))[:, 0]

    def share(self, distance: float) -> Array:
        """The share (m,) of each simplex that a distance takes, or its rounding."""
        return self.finest * max(distance / self.mesh.rounding, 1)

    def inset(self, margin: float = 0.0) -> "Simplices":
        """The simplices shrunk a little, so that a jump along a facet lies outside."""
        centres = self.corners.mean(axis=1, keepdims=True)
        share = np.minimum(self.share(margin), 0.1)
        return replace(self, corners=self.corners + share * (centres - self.corners))

    def edges(self) -> "Simplices":
        """The first edge of every simplex, then the second of every one, and so on."""
        ends = local_edges(self.corners.shape[1] - 1)
        corners = self.corners[:, ends.T].reshape(len(self.corners), 2, -1)
        return Simplices(self.mesh, corners, np.tile(self.roots, len(ends)))

    def between(self, low: Array, high: Array) -> "Simplices":
        """The part of each segment between two fractions (m,) of its length."""
        return replace(self, corners=self._flat(np.array([low, high])))

    def at(self, fractions: Array) -> Array:
        """θ (p, q, m) at fractions (q, m) of each segment."""
        return self.placed(self._flat(fractions))

    def placed(self, flat: Array) -> Array:
        """θ (p, q, m) of flat points (p, q, m) in each simplex."""
        roots = np.tile(self.roots, flat.shape[1])
        return self.mesh.place(flat.reshape(len(flat), -1), roots).reshape(flat.shape)

    def read(self, subject: Subject, fractions: Array) -> Array:
        """The values (e, q, m) at fractions (q, m) of each segment."""
        return self.read_at(subject, self.at(fractions))

    def inside(self, weights: Array) -> Array:
        """The flat points (p, q, m) at barycentric coordinates (V, q)."""
        return np.asarray(weights.T @ self.corners)

    def read_inside(self, subject: Subject, weights: Array) -> Array:
        """The values (e, q, m) at barycentric coordinates (V, q) in each simplex."""
        return self.read_at(subject, self.placed(self.inside(weights)))

    def hulls(self) -> Array:
        """Points θ (p, V, m) whose convex hull holds each simplex, curved or not."""
        vertices = self.placed(self.corners)
        if self.mesh.warp is None:
            return vertices
        ends = local_edges(self.corners.shape[1] - 1)
        middles = self.placed(self.corners[:, ends].mean(axis=2))
        # Of quadratic Bézier arcs.
        controls = 2 * middles - vertices[:, ends].mean(axis=2)
        return np.concatenate([vertices, controls], axis=1)

    def read_at(self, subject: Subject, theta: Array) -> Array:
        """The values (e, q, m) at points θ (p, q, m) in each simplex."""
        values = subject(
            theta.reshape(len(theta), -1), np.tile(self.roots, theta.shape[1])
        )
        return values.reshape(len(values), *theta.shape[1:])

    def _flat(self, fractions: Array) -> Array:
        start = self.corners[:, :1]
        return start + fractions * (self.corners[:, 1:] - start)


def segment_mesh(start: Array, stop: Array) -> Mesh:
    """The segments between points θ (p, m) and (p, m), as the cells of a mesh."""
    ends = np.hstack([start, stop])
    return Mesh.from_cells(ends, np.arange(ends.shape[1]).reshape(2, -1))


def real_rows(values: Array) -> Array:
    """Values (..., m) as rows (e, m), with the imaginary parts below the real ones."""
    rows = values.reshape(int(np.prod(values.shape[:-1])), values.shape[-1])
    return np.concatenate([rows.real, rows.imag]) if np.iscomplexobj(rows) else rows


def _enclosed_terms(formula: Formula, hulls: Array) -> tuple[Array, Array]:
    """Few formulas need their terms, so these are only compiled on demand."""
    return formula.terms.enclose(hulls)


def _values_along(
    values: Coefficient, curve: Callable[[Array], Array], s: Array, roots: Array | None
) -> Array:
    return values(curve(s[0]), None)


def _enclosed_along(
    enclose: Enclosure, curve: Callable[[Array], Array], ends: Array
) -> tuple[Array, Array]:
    """The enclosure on stretches (1, V, m) of a curve, each as two quadratic arcs."""
    s = np.linspace(ends[0].min(axis=0), ends[0].max(axis=0), 5)
    points = curve(s.ravel()).reshape(-1, *s.shape)
    points[:, 1::2] = 2 * points[:, 1::2] - (points[:, :-1:2] + points[:, 2::2]) / 2
    return enclose(points)
