"""The risk as a sum over every possible count."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from femprior.arrays import Array, in_batches
from femprior.certificate.overlap import exponential, finite_targets
from femprior.errors import InputError
from femprior.estimators.ascent import maxima
from femprior.estimators.likelihood import Estimator
from femprior.models.outcomes import Outcomes, SumRequest, log_or_zero
from femprior.parallel import mapped
from femprior.problem import Problem
from femprior.problem.search_space import SearchSpace
from femprior.progress import report
from femprior.simulation.estimates import checked_estimates

# With more outcomes than this, a simulation needs fewer calls of the estimator.
MOST_OUTCOMES = 120_000
# An outcome is left out if it is less likely than this everywhere. Even in the longest
# list, these add up to a thousandth of the tails that the list itself leaves out.
NEGLIGIBLE = 1e-21
# A point gets its own list if the listed outcomes lack this much of its probability.
MISSING = 1e-6
OUTCOMES_PER_TASK = 2048
STARTS = 16  # the peaks from which the worst place is sought


@dataclass(frozen=True, eq=False)
class SummedRisk:
    """An estimator's answers (k, r) for the `rows` (r,) of a list of outcomes."""

    problem: Problem
    estimator: Estimator
    outcomes: Outcomes
    rows: Array
    estimates: Array

    @classmethod
    def of(
        cls,
        problem: Problem,
        estimator: Estimator,
        cover: Array,
        executor: Executor | None,
    ) -> "SummedRisk | None":
        """The sum over the outcomes that are likely at any of the points `cover`.

        None if the data are continuous, or have too many outcomes.
        """
        assert problem.model is not None
        request = SumRequest(cover, problem.n, most=MOST_OUTCOMES, every=True)
        if (outcomes := problem.model.outcomes(request)) is None:
            return None
        count = len(outcomes.log_weights)
        batches = np.array_split(np.arange(count), count // OUTCOMES_PER_TASK + 1)
        answer = partial(_answers, problem, estimator, outcomes, cover)
        parts = []
        for part in mapped(answer, batches, executor):
            parts.append(part)
            report("Summing over the data", done=len(parts), total=len(batches))
        return cls(
            problem, estimator, outcomes, *map(np.hstack, zip(*parts, strict=True))
        )

    def __call__(self, theta: Array) -> Array:
        """The risk (m,) at points (p, m)."""

        def risk(points: Array) -> Array:
            chances = _chances(self.outcomes, points, self.rows)
            beta = finite_targets(self.problem, points)
            errors = self.estimates[..., None] - beta[:, None]
            risks = np.einsum("ym,kym,kym->m", chances, errors, errors)
            for j in np.flatnonzero(chances.sum(axis=0) < 1 - MISSING):
                risks[j] = self._afresh(points[:, [j]])[0]
            return risks

        return in_batches(risk, theta, len(self.rows) // 8)

    def _afresh(self, point: Array) -> Array:
        """The risk at a point (p, 1) of a narrow peak, whose data were not listed."""
        if (own := self.of(self.problem, self.estimator, point, None)) is None:
            raise InputError(
                f"The counts at {self.problem.place(point[:, 0])} are too many to sum, "
                "unlike those around it. Check the model there."
            )
        return own(point)

    def worst_place(self, space: SearchSpace, points: Array) -> Array:
        """The point (p, 1) of largest risk, climbed to from the best of these."""

        def log_risk(_: Array | None, theta: Array) -> Array:
            return log_or_zero(self(theta))

        table = log_risk(None, points)[None]
        return maxima(log_risk, space, points, STARTS, table).highest().points


def _chances(outcomes: Outcomes, theta: Array, rows: Array) -> Array:
    """The probabilities (r, m) of some outcomes at points (p, m)."""
    logs = outcomes.likelihood(theta)(rows) + outcomes.log_weights[rows, None]
    return exponential(logs)


def _answers(
    problem: Problem,
    estimator: Estimator,
    outcomes: Outcomes,
    cover: Array,
    rows: Array,
) -> tuple[Array, Array]:
    """Those of the rows that can occur, and the estimates for them."""
    chances = _chances(outcomes, cover, rows)
    possible = chances.max(axis=1) > NEGLIGIBLE
    rows = rows[possible]
    if not rows.size:
        return rows, np.empty((len(problem.targets.names), 0))
    origins = cover.T[chances.argmax(axis=1)[possible]]
    return rows, checked_estimates(problem, estimator, outcomes.data(rows), origins)
