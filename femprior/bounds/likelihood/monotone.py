"""A monotone target of one parameter, taken as the parameter."""

import numpy as np
from scipy.optimize.elementwise import find_root

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.nodes import rule_by_cell
from femprior.errors import InputError

# The number of points at which the target must be monotone. A turn between them loses
# prior mass, which only weakens the bound.
TABLE_POINTS = 2048
# The prior's cells that hold less than this are left out.
NEGLIGIBLE_MASS = 1e-18


class MonotoneTarget:
    """b = ±β(θ), with the sign that makes it rise.

    Attributes
    ----------
    slope
        db/dθ if the target is linear, and otherwise None.
    vertices
        The ends of the prior's cells, in b.
    """

    def __init__(self, case: Case, index: int) -> None:
        self.case = case
        self.index = index
        self.sign = 1.0
        mesh = case.prior.mesh
        has_mass = rule_by_cell(case, mesh, 9)[1].sum(axis=1) > NEGLIGIBLE_MASS
        cells = np.sort(mesh.vertices[0, mesh.cells[:, has_mass]], axis=0)
        linear = case.problem.linear_targets
        self.slope = None if linear is None else abs(float(linear[index, 0]))
        if self.slope is None:
            self._tabulate(*cells)
            self.vertices = np.unique(np.interp(cells, self.theta, self.table))
        else:
            self.vertices = self.slope * np.unique(cells)

    def _tabulate(self, low: Array, high: Array) -> None:
        """Set `sign`, and the rising `table` of b at `theta`, on these cells."""
        # The points crowd toward the ends of a cell, where the target may be infinite.
        near_end = np.geomspace(1e-12, 1e-2, 11)
        even = np.linspace(0, 1, TABLE_POINTS // len(low) + 4)
        fractions = np.concatenate([near_end, even, 1 - near_end])
        theta = np.unique((low + fractions[:, None] * (high - low)).clip(low, high))
        values = self(theta[None])
        self.theta = theta[np.isfinite(values)]
        values = values[np.isfinite(values)]
        self.sign = 1.0 if values[-1] >= values[0] else -1.0
        self.table = np.maximum.accumulate(self.sign * values)
        falls = self.table - self.sign * values > 1e-12 * np.abs(values).max()
        if falls.any():
            problem = self.case.problem
            name = problem.target_names[self.index]
            raise InputError(
                f"ziv_zakai needs a monotone target, and {name} is not: see "
                f"{problem.place(self.theta[[falls.argmax()]])}. "
                "Use overlap."
            )

    def __call__(self, theta: Array) -> Array:
        """b (m,) at θ (1, m)."""
        if self.slope is not None:
            return self.slope * theta[0]
        return self.sign * self.case.problem.target_values(theta)[self.index]

    def inverse(self, b: Array) -> tuple[Array, Array]:
        """θ(b) (1, m), and the prior's density in b: 0 where no θ gives that b."""
        if self.slope is not None:
            theta = b[None] / self.slope
            return theta, self.case.prior(theta) / self.slope
        problem = self.case.problem
        upper = np.clip(np.searchsorted(self.table, b), 1, len(self.table) - 1)
        low, high = self.theta[[upper - 1, upper]]
        inside = np.flatnonzero(problem.domain.contains((low + high)[None] / 2))
        root = find_root(
            lambda x, b: self(x.reshape(1, -1)).reshape(x.shape) - b,
            (low[inside], high[inside]),
            args=(b[inside],),
        )
        # At a jump of the target the bracket closes, but the residual stays.
        tolerance = 1e-9 * np.ptp(self.table) + 8 * np.abs(np.spacing(b[inside]))
        solved = root.success & (np.abs(root.f_x) <= tolerance)
        theta = low[None]
        density = np.zeros(len(b))
        if solved.any():
            found = root.x[None, solved]
            slope = np.abs(problem.target_gradients(found)[self.index, 0])
            slope = np.where(slope > 0, slope, np.inf)
            theta[:, inside[solved]] = found
            density[inside[solved]] = self.case.prior(found) / slope
        return theta, density
