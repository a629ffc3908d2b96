"""The best curve near a given one, by SLSQP on the linearised flow.

To first order, the integral curves near θ(s) are θ(s) + B(s) x. The columns of B move
the curve across itself, along itself, and stretch it. The limits of Θ are then linear
constraints on x, and the bound is smooth in x even where the curve meets a corner.
"""

import numpy as np
from numpy.polynomial import legendre
from scipy.linalg import expm, null_space
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, minimize

from femprior.arrays import TINY, Array
from femprior.worst_case.curve.flow import DIFFERENCE_STEP, Flow, with_jacobian
from femprior.worst_case.curve.ranking import CurveState
from femprior.worst_case.curve.states import ORDER, TO_MODES, nodes, state_of

MAX_ITERATIONS = 30
# The points of each cell at which the curve is kept inside Θ.
CHECKED = np.linspace(0, 1, 129)


class Neighbours:
    """The curves near the support of one prior. They keep `margin` inside Θ."""

    def __init__(self, flow: Flow, curve: CurveState, margin: float) -> None:
        self.flow = flow
        self.curve = curve
        self.margin = margin
        self.vertices = curve.state.support
        s = nodes(self.vertices)
        theta, tangents = curve.path.at(s)
        self.theta = flow.project(theta)
        # The values and the Jacobians at x = 0 serve both B and the first gradient.
        self.start = with_jacobian(flow.region, flow.terms, self.theta)
        shift = tangents / flow.speed(tangents).max()
        stretch = tangents * (s - curve.state.mode)
        self.moves = np.dstack([self._across(s, tangents), shift, stretch])  # B
        self.rows, gaps = self._constraints()
        self.gaps = (gaps - margin).clip(0)

    def best(self, radius: float, tol: float) -> tuple[Array, float]:
        """The best x with no entry above `radius`, and its relative gain."""
        zero = np.zeros(self.moves.shape[2])
        level = self._log_bound(zero)
        # SLSQP's first step is the gradient, so that is scaled to the radius. It stops
        # by the square of the gradient, and must not overlook a slope of a few tol.
        scale = radius / (np.abs(self._gradient(zero)).max() + tol)
        precision = min(scale * tol / 10, (4 * scale * tol) ** 2)
        gains = [0.0]
        points = [zero]

        def record(intermediate_result: OptimizeResult) -> None:
            """Stop once most of a gain is made, since the flow is linearised anew."""
            gains.append(-intermediate_result.fun / scale)
            points.append(intermediate_result.x.copy())
            if max(gains[:-1]) > max(tol, 0.99 * gains[-1]):
                raise StopIteration

        near = radius * np.abs(self.rows).sum(axis=1) >= self.gaps
        inside = LinearConstraint(self.rows[near], ub=self.gaps[near])
        found = minimize(
            lambda x: scale * (level - self._log_bound(x)),
            zero,
            jac=lambda x: -scale * self._gradient(x),
            method="SLSQP",
            bounds=Bounds(-radius, radius),
            constraints=[inside] if near.any() else [],
            callback=record,
            options={"maxiter": MAX_ITERATIONS, "ftol": precision},
        )
        gains.append(-found.fun / scale)
        points.append(found.x)
        best = np.nanargmax(gains)
        return points[best], float(np.expm1(gains[best]))

    def seed(self, x: Array) -> Array:
        """The point (p, 1) at which a neighbour has moved most.

        From there it is stable both ways, even where curves attract each other.
        """
        across = self.moves[..., :-2] @ x[:-2]
        point = self._points(x)[:, [self.flow.speed(across).argmax()]]
        return self.flow.project(point, self.margin)

    def _points(self, x: Array) -> Array:
        return self.flow.project(self.theta + self.moves @ x)

    def _log_bound(self, x: Array, terms: Array | None = None) -> float:
        if terms is None:
            terms = self.flow.terms(self._points(x)) if x.any() else self.start[0]
        vertices = self.vertices * (1 + x[-1])
        state = state_of(vertices, terms, self.curve.state.multiplier)
        return np.log(state.bound + TINY)

    def _gradient(self, x: Array) -> Array:
        flow = self.flow
        terms, slopes = self.start
        if x.any():
            terms, slopes = with_jacobian(flow.region, flow.terms, self._points(x))
        changes = DIFFERENCE_STEP * np.einsum("tam,amj->jtm", slopes, self.moves)
        steps = DIFFERENCE_STEP * np.eye(len(x))
        moved = list(map(self._log_bound, x + steps, terms + changes))
        return (np.array(moved) - self._log_bound(x, terms)) / DIFFERENCE_STEP

    def _across(self, s: Array, tangents: Array) -> Array:
        """p − 1 solutions (p, m, p − 1) of the variational equation B' = (∇v) B."""
        width = self.flow.region.width
        J = (self.start[1][2:] * width / width[:, None]).transpose(2, 0, 1)
        exponents = (J[1:] + J[:-1]) / 2 * np.diff(s)[:, None, None]
        # It is integrated in the stable direction, in which the flow contracts.
        way = -1 if np.einsum("maa->", exponents) > 0 else 1
        columns = [null_space((tangents / width).T[::way][:1])]
        for propagator in expm(way * exponents[::way]):
            columns.append(propagator @ columns[-1])
        moves = np.nan_to_num(columns[::way]).transpose(1, 0, 2)
        return width[..., None] * (moves / (np.abs(moves).max(axis=(0, 1)) + TINY))

    def _constraints(self) -> tuple[Array, Array]:
        """Rows and gaps, in widths of Θ, such that rows · x ≤ gaps keeps it inside."""
        region = self.flow.region
        d = region.meshed
        p, _, columns = self.moves.shape
        theta = self.curve.path.at(nodes(self.vertices, CHECKED))[0]
        interpolate = legendre.legvander(2 * CHECKED - 1, ORDER) @ TO_MODES
        moves = interpolate @ self.moves.reshape(p, -1, ORDER + 1, columns)
        moves = moves.reshape(p, -1, columns) / region.width[..., None]

        # Each face of the box, and the boundary of the base, is a wall.
        rows = [*moves[d:], *-moves[d:]]
        above = (region.high - theta) / region.width
        gaps = [*above[d:], *1 - above[d:]]
        if region.base is not None:
            feet, normals = region.base.nearest_boundary(theta[:d])
            offsets = (feet - theta[:d]) / region.width[:d]
            normals = normals * region.width[:d]
            normals /= np.linalg.norm(normals, axis=0)
            # At a re-entrant corner the normal is the direction toward it.
            distances = np.linalg.norm(offsets, axis=0)
            normals = np.where(distances > 1e-9, offsets / distances, normals)
            rows.append(np.einsum("am,amj->mj", normals, moves[:d]))
            gaps.append(distances)

        # A wall constrains the two ends, and the points that come nearest to it.
        padded = np.pad(gaps, [(0, 0), (1, 1)], constant_values=-np.inf)
        chosen = (gaps < padded[:, :-2]) & (gaps <= padded[:, 2:])
        chosen[:, [0, -1]] = True
        return np.array(rows)[chosen], np.array(gaps)[chosen]
