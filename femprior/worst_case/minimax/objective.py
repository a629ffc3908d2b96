"""The overlap bound as a function of the point masses, and its local maximisation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.certificate.overlap import (
    TestFunction,
    best_test_function,
    centred_targets,
    exponential,
    required_model,
    whole_n,
)
from femprior.problem import Problem
from femprior.problem.unbiased import cramer_rao
from femprior.worst_case.minimax.projection import Projection

# The step of the difference quotients, in standard errors.
STEP = 1e-5
# A point is dropped if it has less than the first share of the heaviest one's mass, or
# less than the second while the bound would clearly gain by its loss.
LIGHTEST = 1e-5
LIGHT = 1e-2
# Eigenvalues of the Gram matrix below this are rounding.
NULL = 1e-11
# Work is counted in arithmetic operations. This is the overhead of one call of a model.
CALL_WORK = 3e5


class Masses(NamedTuple):
    """Point masses, and the value of their overlap bound."""

    points: Array  # (p, m)
    weights: Array  # (m,)
    value: float


class StoppingRule(NamedTuple):
    """A maximisation stops at so many evaluations, so much work, or this accuracy."""

    evaluations: int
    work: float
    tol: float


class OverlapObjective:
    """The overlap bound of one problem. `work` adds up the cost of all evaluations.

    Points keep the share `margin` of Θ's width from its boundary.
    """

    def __init__(self, problem: Problem, margin: float = 0.0) -> None:
        self.problem = problem
        self.model = required_model(problem, "minimax")
        self.n = whole_n(problem)
        self.work = 0.0
        self.project = Projection(problem.domain, margin)

    def boundary(self, count: int) -> Array:
        """Different points of Θ's boundary, some at corners; at most so many."""
        centre = self.problem.domain.centroid[:, None]
        offsets = self.problem.domain.sample(count) - centre
        reach = np.abs(offsets / self.project.width).max(axis=0)
        # Points are thrown out of Θ and projected back. The farthest land in corners.
        stretch = 0.6 * 4.0 ** (np.arange(count) % 3) / reach.clip(1e-9)
        return np.unique(self.project(centre + stretch * offsets), axis=1)

    def log_gram(self, points: Array, n: float, columns: int) -> Array:
        """The logarithms (m, columns) of the overlaps of n observations."""
        gram = self.model.gram(points, n, columns)
        self.work += gram.work + CALL_WORK
        return gram.log

    def test_function(
        self, points: Array, weights: Array, overlaps: Array
    ) -> tuple[TestFunction, Array]:
        """The best test function, and the centred targets (k, m)."""
        beta = centred_targets(self.problem, points, weights)
        gram = np.sqrt(np.outer(weights, weights)) * overlaps
        size = gram.size * gram.itemsize / 8
        self.work += size * (100 + len(beta) * (20 + len(gram) / 4))
        return best_test_function(gram, beta), beta

    def standard_errors(self, point: Array, n: float) -> Array:
        """The step (p, 1) along each axis that n observations just resolve, 1/√(nF).

        It is at most Θ's width.
        """
        width = self.project.width
        point = point[:, None]
        inward = np.where(point - self.project.low < width / 2, 1, -1)
        steps = width / 2
        # Shorten the steps until their distance √(−8 log A) is about linear in them.
        for _ in range(12):
            moved = self.project(point + np.diagflat(inward * steps))
            log = self.log_gram(np.hstack([point, moved]), n, 1)[1:].real
            distances = np.sqrt(-8 * log).clip(0.5 * steps / width, 1e3)
            if (distances < 4).all():
                break
            steps = steps / np.where(distances < 4, 1, distances)
        return np.minimum(steps / distances, width)

    def cramer_rao(self, points: Array) -> Array:
        """The Cramér-Rao variances (m,) at points (p, m), from short steps.

        With d² = −8 log A, two steps from a point have
        hᵢᵀ nF hⱼ = (dᵢ² + dⱼ² − dᵢⱼ²)/2.
        """
        steps = self._steps(points, self.standard_errors(points[:, 0], self.n))
        p, m = points.shape
        stencils = self._stencil(points, steps)[0].reshape(p, -1, m)
        logs = [
            self.log_gram(near, self.n, near.shape[1]).real
            for near in np.moveaxis(stencils, -1, 0)
        ]
        squares = -8 * np.stack(logs, axis=-1)
        information = (squares[:1, 1:] + squares[1:, :1] - squares[1:, 1:]) / 2
        beta = self.problem.target_values(stencils.reshape(p, -1)).reshape(-1, 1 + p, m)
        return cramer_rao(information, beta[:, 1:] - beta[:, :1])

    def reweigh(self, start: Masses, stop: StoppingRule) -> Masses:
        """The best masses on these points. The bound is concave in them."""
        m = len(start.weights)
        overlaps = exponential(self.log_gram(start.points, self.n, m))

        def value_and_gradient(roots: Array, _: Array) -> tuple[Masses, Array]:
            test, _ = self.test_function(start.points, roots**2, overlaps)
            found = Masses(start.points, roots**2, test.value)
            return found, _gradient_in_roots(test, roots, overlaps)

        return self._maximise(value_and_gradient, start, np.empty((2, 0)), stop)

    def polish(self, start: Masses, n: float, stop: StoppingRule) -> Masses:
        """A local maximum of the bound for n observations, over points and masses."""
        p, m = start.points.shape
        errors = self.standard_errors(start.points[:, start.weights.argmax()], n)
        steps = self._steps(start.points, errors)
        # A point's unit of length shrinks with the model's steepness and its mass.
        log = self.log_gram(self._stencil(start.points, steps)[0], n, m).real
        distances = np.sqrt(-8 * np.einsum("aii->ai", log[m:].reshape(p, m, m)))
        units = steps / distances.clip(steps / errors, 1)
        units /= np.sqrt(start.weights.clip(0.05 / m))

        def value_and_gradient(roots: Array, moves: Array) -> tuple[Masses, Array]:
            moved = start.points + units * moves.reshape(p, m)
            points, signed_steps = self._stencil(moved, steps)
            overlaps = exponential(self.log_gram(points, n, m)).reshape(1 + p, m, m)
            # A point moves together with itself, so its own overlap stays 1.
            overlaps[:, np.arange(m), np.arange(m)] = 1
            test, _ = self.test_function(points[:, :m], roots**2, overlaps[0])
            beta = self.problem.target_values(points).reshape(-1, 1 + p, m)

            # A step changes the bound through the overlaps and through the targets.
            overlap_changes = overlaps[1:] - overlaps[0]
            through_overlaps = (test.cofactors.conj() * overlap_changes).real @ roots
            target_changes = beta[:, 1:] - beta[:, :1]
            per_target = (test.a * overlaps[0].T).real @ roots
            through_targets = np.einsum("kpm,km->pm", target_changes, per_target)
            changes = through_overlaps + through_targets
            in_moves = 2 * roots * changes * units / signed_steps
            in_roots = _gradient_in_roots(test, roots, overlaps[0])
            found = Masses(points[:, :m], roots**2, test.value)
            return found, np.append(in_roots, in_moves)

        box = np.array([self.project.low, self.project.high])
        limits = (box - start.points) / units
        return self._maximise(value_and_gradient, start, limits.reshape(2, -1), stop)

    def _steps(self, points: Array, errors: Array) -> Array:
        """The steps (p, m) of the difference quotients, well above rounding."""
        return np.maximum(STEP * errors, 8 * np.spacing(np.abs(points)))

    def _stencil(self, points: Array, steps: Array) -> tuple[Array, Array]:
        """The points and a step along each axis, projected; and the signed steps."""
        steps = np.where(points + steps > self.project.high, -steps, steps)
        shifted = points[:, None] + np.eye(len(points))[..., None] * steps
        stencil = np.hstack([points, shifted.reshape(len(points), -1)])
        return self.project(stencil), steps

    def _maximise(
        self,
        value_and_gradient: Callable[[Array, Array], tuple[Masses, Array]],
        start: Masses,
        limits: Array,
        stop: StoppingRule,
    ) -> Masses:
        """L-BFGS-B on log(bound), in √weights and in moves within limits (2, ·)."""
        from scipy import optimize  # slow to import

        m = len(start.weights)
        most_work = self.work + stop.work
        best = start._replace(value=0.0)
        shrinking = np.zeros(m, bool)

        def negative_log(x: Array) -> tuple[float, Array]:
            nonlocal best, shrinking
            norm = np.linalg.norm(x[:m])
            found, gradient = value_and_gradient(x[:m] / norm, x[m:])
            if found.value > best.value:
                best = found
                shrinking = gradient[:m] < -0.05 * found.value * x[:m] / norm
            value = max(found.value, 1e-30 * best.value, 1e-300)
            gradient[:m] /= norm
            return -np.log(value), np.nan_to_num(-gradient / value) * (found.value > 0)

        def stop_if_spent(_: Array) -> None:
            if self.work > most_work:
                raise StopIteration

        root_limits = np.tile([[1e-6], [np.inf]], m)
        optimize.minimize(
            negative_log,
            np.pad(np.sqrt(start.weights), (0, limits.shape[1])),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(*np.hstack([root_limits, limits])),
            callback=stop_if_spent,
            options={
                "maxfun": stop.evaluations,
                "maxls": 8,
                "ftol": 0,
                "gtol": np.sqrt(stop.tol) / 100,
            },
        )
        least = np.where(shrinking, LIGHT, LIGHTEST) * best.weights.max()
        kept = best.weights > least
        weights = best.weights[kept]
        return Masses(best.points[:, kept], weights / weights.sum(), best.value)

    def vertex_derivatives(self, masses: Masses, candidates: Array) -> Array:
        """The derivative of log(bound) as mass moves to each candidate point (p, c).

        It is the risk there of the measurement that is best for the present masses.
        """
        m = len(masses.weights)
        points = np.hstack([masses.points, candidates])
        overlaps = exponential(self.log_gram(points, self.n, m))
        test, beta = self.test_function(masses.points, masses.weights, overlaps[:m])
        weights = np.pad(masses.weights, (0, candidates.shape[1]))
        targets = centred_targets(self.problem, points, weights)

        # In the eigenbasis of the average state: the candidates' states, and the
        # observables that solve Personick's equation.
        kept = test.eigenvalues > NULL
        roots = np.sqrt(test.eigenvalues[kept])[:, None]
        adjoint = test.eigenvectors[:, kept].conj().T
        states = adjoint @ (overlaps[m:].conj() * np.sqrt(masses.weights)).T / roots
        factors = 2 * roots * roots.T / (roots**2 + roots.T**2)
        observables = factors * ((adjoint * beta[:, None]) @ adjoint.conj().T)
        errors = observables @ states - targets[:, None, m:] * states
        return (np.abs(errors) ** 2).sum(axis=(0, 1)) / max(test.value, 1e-300) - 1


def _gradient_in_roots(test: TestFunction, roots: Array, overlaps: Array) -> Array:
    """The gradient of the bound in the roots of the masses, along the unit sphere."""
    return 2 * ((test.cofactors.conj() * overlaps).real @ roots - test.value * roots)
