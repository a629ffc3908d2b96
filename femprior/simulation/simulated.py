"""The risk by randomised quasi-Monte Carlo, and a search for its worst place."""

from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import ceil

import numpy as np

from femprior.arrays import Array
from femprior.certificate.overlap import exponential, finite_targets
from femprior.estimators.likelihood import Estimator
from femprior.models import StatisticalModel
from femprior.models.gram import squared_distances
from femprior.models.outcomes import Draws
from femprior.parallel import mapped
from femprior.problem import Problem
from femprior.problem.search_space import SearchSpace
from femprior.problem.simulation import joined, numbers_in_data, require_room
from femprior.progress import report
from femprior.simulation.estimates import checked_estimates

DEFAULT_TOL = 1e-2
# The places that each round of the search compares. Each doubles the draws at a place.
ROUNDS = (128, 64, 32, 16, 16, 8, 4)
# The risk at a point is drawn in batches, at least two. A batch has so many independent
# replicates, whose spread gives the standard error.
REPLICATES = 16
MOST_BATCHES = 16
# A round or a batch is split into so many tasks for an executor.
TASKS = 8
# The most numbers in the data of one round or batch.
MOST_NUMBERS = 2**23

Stream = tuple[int, int]
"""Names a stream of random numbers: by its round or batch, and by its replicate."""


@dataclass(frozen=True, eq=False)
class SimulatedRisk:
    """An estimator's risk, with a standard error of `tol` times it.

    `cover` (p, m) holds points all over Θ, and `seed` fixes every draw.
    """

    problem: Problem
    model: StatisticalModel
    estimator: Estimator
    cover: Array
    tol: float
    seed: int

    @cached_property
    def draws(self) -> int:
        """The draws in a batch."""
        return self._batch_size(self.tol)

    @cached_property
    def most_draws(self) -> int:
        """The limit at one point. Rare outliers need many draws at a loose tol too."""
        return MOST_BATCHES * self._batch_size(min(self.tol, DEFAULT_TOL))

    def _batch_size(self, tol: float) -> int:
        """About 1/tol² draws: for normal errors, two such batches meet tol."""
        numbers = numbers_in_data(self.model, self.problem.n, self.cover[:, :1])
        require_room(ROUNDS[0] * numbers)
        wanted = min(max(tol**-2, 2048), MOST_NUMBERS / numbers, 2**19)
        return max(2 ** int(np.log2(wanted)), ROUNDS[0])

    def __call__(self, theta: Array) -> Array:
        """The risk (m,) at points (p, m)."""
        return np.array([self.at(point[:, None], None)[0] for point in theta.T])

    def rough(self, theta: Array) -> Array:
        """The same from few draws. Common random numbers make it smooth in θ."""
        count = self.draws // 64
        return self._mean_losses(theta, count, [(0, 0)], None, "Mapping the risk")[0]

    def at(self, point: Array, executor: Executor | None) -> tuple[float, float]:
        """The risk at a point (p, 1) and its standard error, from unused draws."""
        count = self.draws // REPLICATES
        means = np.empty(0)
        for batch in range(self.most_draws // self.draws):
            streams = [(len(ROUNDS) + batch, each) for each in range(REPLICATES)]
            task = f"Simulating the risk at {self.problem.place(point[:, 0])}"
            losses = self._mean_losses(point, count, streams, executor, task)
            means = np.append(means, losses)
            spread = means.std(ddof=1) / np.sqrt(len(means))
            error = np.hypot(spread, self._rare_loss(point, count * len(means))[0])
            if batch > 0 and error <= self.tol * means.mean():
                break
        return float(means.mean()), float(error)

    def _rare_loss(self, theta: Array, draws: int) -> Array:
        """What outliers that are too rare to be drawn can add to the risk at (p, m).

        An outlier mistakes the point for one of `cover`. Bhattacharyya's bound limits
        its chance.
        """
        m = theta.shape[1]
        points = np.hstack([theta, self.cover])
        overlaps = exponential(self.model.gram(points, self.problem.n, m).log.real)
        losses = squared_distances(finite_targets(self.problem, points), m)
        return (losses * np.minimum(overlaps / 2, 1 / draws)).max(axis=0)

    def worst_place(self, space: SearchSpace, executor: Executor | None) -> Array:
        """The point (p, 1) of largest risk, by successive halving with mutation.

        It starts from the first points of `cover`, and compares the places of a round
        on common random numbers. The place with the largest `_rare_loss` stays to the
        end, since the early rounds draw too little to see it.

        See Karnin, Koren and Somekh, "Almost optimal exploration in multi-armed
        bandits".
        """
        generator = np.random.default_rng(self.seed)
        places = self.cover[:, : ROUNDS[0]]
        most = self.most_draws
        most_ambiguous = places[:, self._rare_loss(places, most).argmax()]
        for index, size in enumerate(ROUNDS):
            task = f"Looking for the worst place, round {index + 1} of {len(ROUNDS)}"
            count = max(self.draws // 256, 1) * 2**index
            risks = self._mean_losses(places, count, [(index, 0)], executor, task)[0]
            if size > ROUNDS[-1]:
                places = _next_generation(
                    space, places, risks, ROUNDS[index + 1], generator
                )
                places[:, -1] = most_ambiguous
        return places[:, [np.argmax(risks + self._rare_loss(places, most))]]

    def _mean_losses(
        self,
        theta: Array,
        count: int,
        streams: list[Stream],
        executor: Executor | None,
        task: str,
    ) -> Array:
        """The means (streams, m) of `count` losses, from each random stream."""
        jobs = list(product(streams, theta.T))
        size = ceil(len(jobs) / TASKS)
        batches = [jobs[i : i + size] for i in range(0, len(jobs), size)]
        parts = []
        for part in mapped(partial(self._run, count), batches, executor):
            parts.append(part)
            report(task, done=len(parts), total=len(batches))
        return np.concatenate(parts).reshape(len(streams), -1)

    def _run(self, count: int, jobs: list[tuple[Stream, Array]]) -> Array:
        """The mean loss of `count` draws, for each pair of a stream and a point."""
        streams, points = zip(*jobs, strict=True)
        draws = {stream: Draws(count, (self.seed, *stream)) for stream in set(streams)}
        data = []
        for stream, point in zip(streams, points, strict=True):
            # Drawing uses up a stream, so each point gets its own from the start.
            own = copy(draws[stream])
            own.generator = np.random.default_rng((*stream, self.seed))
            data.append(self.model.draw(point[:, None], self.problem.n, own))
        origins = np.repeat(points, count, axis=0)
        found = checked_estimates(self.problem, self.estimator, joined(data), origins)
        beta = finite_targets(self.problem, np.transpose(points))
        errors = found.reshape(*beta.shape, count) - beta[..., None]
        return (errors**2).sum(axis=0).mean(axis=1)


def _next_generation(
    space: SearchSpace,
    places: Array,
    risks: Array,
    size: int,
    generator: np.random.Generator,
) -> Array:
    """The best places and a neighbour of each, `size` in all.

    A neighbour lies along one axis, or else further from a place that did worse.
    """
    ranked = places[:, np.argsort(-risks, kind="stable")]
    best = ranked[:, : size // 2]
    p, m = best.shape
    axes = np.eye(p)[:, generator.integers(p, size=m)]
    along = space.width * axes * generator.normal(0, 2 * space.spacing(ROUNDS[0]), m)
    away = space.domain.difference(best, ranked[:, m : 2 * m]) * generator.random(m)
    neighbours = best + np.where(generator.random(m) < 0.5, along, away)
    return np.hstack([best, space.project(neighbours)])
