"""A monotone target of one parameter, taken as the parameter."""

import numpy as np

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.nodes import rule_by_cell
from femprior.errors import InputError

# The number of points at which the target must be monotone. A turn between them loses
# prior mass, which only weakens the bound.
TABLE_POINTS = 2048
# The prior's cells that hold less than this are left out.
NEGLIGIBLE_MASS = 1e-18
NEWTON_STEPS = 8  # at most; from the table, two give all digits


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
        linear = case.problem.targets.slope
        self.slope = None if linear is None else abs(float(linear[index, 0]))
        if self.slope is None:
            self._tabulate(*cells)
            self.vertices = np.unique(np.interp(cells, self.theta, self.table))
        else:
            self.vertices = self.slope * np.unique(cells)

    def _tabulate(self, low: Array, high: Array) -> None:
        """Set `sign`, the rising `table` of b at `theta`, and b's usual `rounding`."""
        # The points crowd toward the ends of a cell, where the target may be infinite.
        near_end = np.geomspace(1e-12, 1e-2, 11)
        even = np.linspace(0, 1, TABLE_POINTS // len(low) + 4)
        fractions = np.concatenate([near_end, even, 1 - near_end])
        theta = np.unique((low + fractions[:, None] * (high - low)).clip(low, high))
        values = self(theta[None])
        self.theta = theta[np.isfinite(values)]
        values = values[np.isfinite(values)]
        self.rounding = np.median(self.case.problem.targets.rounding(self.theta[None]))
        self.sign = 1.0 if values[-1] >= values[0] else -1.0
        self.table = np.maximum.accumulate(self.sign * values)
        noise = 1e-12 * np.abs(values).max() + self.rounding
        falls = self.table - self.sign * values > noise
        if falls.any():
            problem = self.case.problem
            name = problem.targets.names[self.index]
            raise InputError(
                f"ziv_zakai needs a monotone target, and {name} is not: see "
                f"{problem.place(self.theta[[falls.argmax()]])}. "
                "Use overlap."
            )

    def __call__(self, theta: Array) -> Array:
        """b (m,) at θ (1, m)."""
        if self.slope is not None:
            return self.slope * theta[0]
        return self.sign * self.case.problem.targets.values(theta)[self.index]

    def inverse(self, b: Array) -> tuple[Array, Array]:
        """θ(b) (1, m), and the prior's density in b: 0 where no θ gives that b."""
        if self.slope is not None:
            theta = b[None] / self.slope
            return theta, self.case.prior(theta) / self.slope
        upper = np.searchsorted(self.table, b)
        chosen = np.flatnonzero((upper > 0) & (upper < len(self.table)))
        brackets = self.theta[[upper[chosen] - 1, upper[chosen]]]
        inside = self.case.problem.domain.contains(brackets.mean(axis=0)[None])
        chosen = chosen[inside]
        theta = np.interp(b, self.table, self.theta)[None]
        density = np.zeros(len(b))
        if chosen.size:
            roots, slopes = self._solved(
                b[chosen], theta[0, chosen], brackets[:, inside]
            )
            theta[0, chosen] = roots
            density[chosen] = self.case.prior(roots[None]) / slopes
        return theta, density

    @np.errstate(all="ignore")
    def _solved(self, b: Array, theta: Array, brackets: Array) -> tuple[Array, Array]:
        """θ(b) (m,) by Newton's method, and db/dθ, which is infinite where it fails."""
        rounding = self.rounding + 8 * np.abs(np.spacing(b))
        residuals = self(theta[None]) - b
        for _ in range(NEWTON_STEPS):
            if not (active := np.flatnonzero(np.abs(residuals) > rounding)).size:
                break
            steps = np.nan_to_num(residuals[active] / self._slopes(theta[active]))
            theta[active] = np.clip(theta[active] - steps, *brackets[:, active])
            residuals[active] = self(theta[None, active]) - b[active]

        # Rounding leaves the root open by so much. The steepest slope there counts.
        reach = np.nan_to_num(rounding / self._slopes(theta))
        ends = [np.clip(theta + way * reach, *brackets) for way in (-1, 1)]
        slopes = np.maximum(*map(self._slopes, ends))
        # At a jump of the target the residual stays.
        solved = np.abs(residuals) <= 1e-9 * np.ptp(self.table) + rounding
        return theta, np.where(solved & (slopes > 0), slopes, np.inf)

    def _slopes(self, theta: Array) -> Array:
        gradients = self.case.problem.targets.gradients(theta[None])
        return np.abs(gradients[self.index, 0])
