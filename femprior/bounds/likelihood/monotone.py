"""A monotone target of one parameter, taken as the parameter."""

import numpy as np

from femprior.arrays import Array
from femprior.bounds.case import Case
from femprior.bounds.likelihood.nodes import weigh
from femprior.errors import InputError

# Points in all at which the target must be monotone. A turn between them loses prior mass, which is safe.
TABLE = 2048
# The prior's cells that hold less than this are left out.
NEGLIGIBLE = 1e-18


class Monotone:
    """b = ±β(θ), with the sign that makes it rise. `marks` are the ends of the prior's cells in b."""

    def __init__(self, case: Case, index: int) -> None:
        self.case, self.index, self.sign = case, index, 1.0
        mesh, linear = case.prior.mesh, case.problem.linear_targets
        cells = np.sort(
            mesh.vertices[
                0, mesh.cells[:, weigh(case, mesh, 9)[1].sum(axis=1) > NEGLIGIBLE]
            ],
            axis=0,
        )
        self.slope = None if linear is None else abs(float(linear[index, 0]))
        if self.slope is not None:
            self.marks = self.slope * np.unique(cells)
            return
        ends = np.geomspace(1e-12, 1e-2, 11)  # a target may be infinite at an end
        unit = np.concatenate(
            [ends, np.linspace(0, 1, TABLE // cells.shape[1] + 4), 1 - ends]
        )
        theta = np.unique(
            (cells[0] + unit[:, None] * (cells[1] - cells[0])).clip(*cells)
        )
        values = self.forward(theta[None])
        self.theta, values = theta[np.isfinite(values)], values[np.isfinite(values)]
        self.sign = 1.0 if values[-1] >= values[0] else -1.0
        self.table = np.maximum.accumulate(self.sign * values)
        if (
            turned := self.table - self.sign * values > 1e-12 * np.abs(values).max()
        ).any():
            raise InputError(
                f"ziv_zakai needs a monotone target, and {case.problem.target_names[index]} is not: see "
                f"{case.problem.place(self.theta[[turned.argmax()]])}. Use weiss_weinstein or gill_levit."
            )
        self.marks = np.unique(np.interp(cells, self.theta, self.table))

    def forward(self, theta: Array) -> Array:
        if self.slope is not None:
            return self.slope * theta[0]
        return self.sign * self.case.problem.target_values(theta)[self.index]

    def __call__(self, b: Array) -> tuple[Array, Array]:
        """θ(b) (1, m), and the prior's density in b: 0 where no θ gives that b."""
        if self.slope is not None:
            return b[None] / self.slope, self.case.prior(
                b[None] / self.slope
            ) / self.slope
        from scipy.optimize.elementwise import find_root

        upper = np.clip(np.searchsorted(self.table, b), 1, len(self.table) - 1)
        theta, high, density = (
            self.theta[upper - 1],
            self.theta[upper],
            np.zeros(len(b)),
        )
        held = np.flatnonzero(
            self.case.problem.domain.contains((theta + high)[None] / 2)
        )
        root = find_root(
            lambda x, b: self.forward(x.reshape(1, -1)).reshape(x.shape) - b,
            (theta[held], high[held]),
            args=(b[held],),
        )
        found = root.success & (
            np.abs(root.f_x)
            <= 1e-9 * np.ptp(self.table) + 8 * np.abs(np.spacing(b[held]))
        )
        if (held := held[found]).size:
            theta[held] = root.x[found]
            slope = np.abs(
                self.case.problem.target_gradients(theta[None, held])[self.index, 0]
            )
            density[held] = self.case.prior(theta[None, held]) / np.where(
                slope > 0, slope, np.inf
            )
        return theta[None], density
