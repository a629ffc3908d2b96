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
from femprior.problem.search_space import SearchSpace

# The step of the difference quotients, in standard errors.
STEP = 1e-5
# A point is dropped if it has less than this share of the heaviest one's mass while the
# bound would clearly gain by its loss, or less than the share's square in any case.
LIGHT = 5e-3
# Eigenvalues of the Gram matrix below this are rounding.
NULL = 1e-11
# Work is counted in arithmetic operations. This is the overhead of one call of a model.
CALL_WORK = 3e5
# The most evaluations in one local maximisation.
EVALUATIONS = 30


class Masses(NamedTuple):
    """Point masses, and the value of their overlap bound."""

    points: Array  # (p, m)
    weights: Array  # (m,)
    value: float

    @property
    def mode(self) -> Array:
        """The heaviest point (p, 1)."""
        return self.points[:, [self.weights.argmax()]]


def normalised(points: Array, weights: Array, value: float = 0.0) -> Masses:
    """Masses that sum to 1. By default their bound is yet to be computed."""
    return Masses(points, weights / weights.sum(), value)


class OverlapObjective:
    """The overlap bound of one problem. `work` adds up the cost of all evaluations."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.model = required_model(problem, "minimax")
        self.n = whole_n(problem)
        self.space = SearchSpace(problem)
        self.work = 0.0

    def log_gram(self, points: Array, columns: int | None = None) -> Array:
        """The logarithms (m, columns) of the overlaps of all n observations."""
        gram = self.model.gram(points, self.n, columns or points.shape[1])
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

    def standard_errors(self, masses: Masses, share: float = 1.0) -> Array:
        """The step 1/√(nF) (p, 1) along each axis at the heaviest point.

        It is that for a `share` of the observations, and at most Θ's width.
        """
        width = self.space.width
        steps = width / 2
        # Shorten the steps until their distance √(−8 log A) is about linear in them.
        for _ in range(12):
            log = self.log_gram(self.stencil(masses.mode, steps)[0], 1)[1:].real
            distances = np.sqrt(-8 * share * log).clip(0.5 * steps / width, 1e3)
            if (distances < 4).all():
                break
            steps = steps / np.where(distances < 4, 1, distances)
        return np.minimum(steps / distances, width)

    def reweigh(self, start: Masses, tol: float, work: float) -> Masses:
        """The best masses on these points. The bound is concave in them."""
        overlaps = exponential(self.log_gram(start.points))

        def value_and_gradient(roots: Array, _: Array) -> tuple[Masses, Array]:
            test, _ = self.test_function(start.points, roots**2, overlaps)
            found = Masses(start.points, roots**2, test.value)
            return found, _gradient_in_roots(test, roots, overlaps)

        return self._maximise(value_and_gradient, start, np.empty((2, 0)), tol, work)

    def polish(
        self, start: Masses, tol: float, work: float, share: float = 1.0
    ) -> Masses:
        """A local maximum over points and masses, for a `share` of the observations."""
        p, m = start.points.shape
        errors = self.standard_errors(start, share)
        steps = np.maximum(STEP * errors, 8 * np.spacing(np.abs(start.points)))
        # A point's unit of length shrinks with the model's steepness and its mass.
        log = share * self.log_gram(self.stencil(start.points, steps)[0], m).real
        distances = np.sqrt(-8 * np.einsum("aii->ai", log[m:].reshape(p, m, m)))
        units = steps / distances.clip(steps / errors, 1)
        units /= np.sqrt(start.weights.clip(0.05 / m))

        def value_and_gradient(roots: Array, moves: Array) -> tuple[Masses, Array]:
            moved = start.points + units * moves.reshape(p, m)
            points, signed_steps = self.stencil(moved, steps)
            overlaps = exponential(share * self.log_gram(points, m)).reshape(-1, m, m)
            # A point moves together with itself, so its own overlap stays 1.
            overlaps[:, range(m), range(m)] = 1
            test, _ = self.test_function(points[:, :m], roots**2, overlaps[0])
            beta = self.problem.targets.values(points).reshape(-1, 1 + p, m)

            # A step changes the bound through the overlaps and through the targets.
            overlap_changes = overlaps[1:] - overlaps[0]
            changes = (test.cofactors.conj() * overlap_changes).real @ roots
            per_target = (test.a * overlaps[0].T).real @ roots
            changes += np.einsum("kpm,km->pm", beta[:, 1:] - beta[:, :1], per_target)
            # A step that the boundary turns aside, and that loses, shows no way up.
            moved_by = self.space.distance(points[:, m:], np.tile(points[:, :m], p))
            straight = np.abs(steps / self.space.width) * 0.9 < moved_by.reshape(p, m)
            changes *= straight | (changes > 0)
            in_moves = 2 * roots * changes * units / signed_steps
            in_roots = _gradient_in_roots(test, roots, overlaps[0])
            found = Masses(points[:, :m], roots**2, test.value)
            return found, np.append(in_roots, in_moves)

        limits = (np.array([self.space.low, self.space.high]) - start.points) / units
        return self._maximise(
            value_and_gradient, start, limits.reshape(2, -1), tol, work
        )

    def stencil(self, points: Array, steps: Array) -> tuple[Array, Array]:
        """The points and a step along each axis, projected; and the signed steps."""
        steps = np.where(points + steps > self.space.high, -steps, steps)
        stencil = (
            points[:, None]
            + np.eye(len(points), len(points) + 1, 1)[..., None] * steps[:, None]
        )
        return self.space.project(stencil.reshape(len(points), -1)), steps

    def _maximise(
        self,
        value_and_gradient: Callable[[Array, Array], tuple[Masses, Array]],
        start: Masses,
        limits: Array,
        tol: float,
        work: float,
    ) -> Masses:
        """L-BFGS-B on log(bound), in √weights and in moves within limits (2, ·)."""
        from scipy import optimize  # slow to import

        m = len(start.weights)
        most_work = self.work + work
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
                "maxfun": EVALUATIONS,
                "maxls": 8,
                "ftol": 0,
                "gtol": np.sqrt(tol) / 100,
            },
        )
        kept = best.weights > np.where(shrinking, LIGHT, LIGHT**2) * best.weights.max()
        return normalised(best.points[:, kept], best.weights[kept], best.value)

    def vertex_derivatives(self, masses: Masses, candidates: Array) -> Array:
        """The derivative of log(bound) as mass moves to each candidate point (p, c).

        It is the risk there of the measurement that is best for the present masses.
        """
        m = len(masses.weights)
        points = np.hstack([masses.points, candidates])
        overlaps = exponential(self.log_gram(points, m))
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
