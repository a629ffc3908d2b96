"""Sums over the joint distribution of θ and the data, by quadrature or by quasi-Monte Carlo.

A rule makes that distribution a finite one, for which Cauchy and Schwarz's inequality holds exactly. So
whatever the test function, no form of it can pass the Bayes risk that the same rule gives.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from femprior.arrays import Array
from femprior.bounds.case import Case, Experiment
from femprior.bounds.likelihood.nodes import DEGREES, rule
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.models.outcomes import LOG_ZERO, Draws, Outcomes, SumRequest, no_summary
from femprior.progress import report

# The pairs of an outcome and a point that one sum may visit (some seconds), and the most outcomes and cells.
MOST_PAIRS, MOST_OUTCOMES, MOST_CELLS = 2.5e8, 500_000, 20_000
# Levels stop when two agree to this. The finer is then far better, unless the sum converges slowly.
TOL = 1e-7
# The error of the finer level is taken as this many times their difference, for those that converge slowly.
SAFETY = 2.0
# Independent scramblings, for the standard error, and the most and the fewest samples in each.
REPLICATES, MOST_SAMPLES, FEWEST_SAMPLES = 16, 2048, 16
# A point whose posterior is below exp(−REMOTE) of the largest, 15 standard deviations off, is skipped.
REMOTE = 112
BLOCK = 1 << 16  # pairs at a time


class Block(NamedTuple):
    """Some outcomes (r), and the points (c) that any of them leaves possible."""

    rows: Array
    columns: Array
    marginal: Array  # (r,): p(y)
    log_likelihood: Array  # (r, c)
    log_root: Array  # (r, c): log √p(θ|y)
    root: Array  # (r, c): √p(θ|y)
    error: Array  # (r, k, c): (β − E[β|y]) √p(θ|y)


@dataclass(frozen=True, eq=False)
class Joint:
    case: Experiment
    theta: Array
    weights: Array
    outcomes: Outcomes
    drawn: bool  # whether the outcomes are equally likely samples, or the one that was seen

    def blocks(self) -> Iterator[Block]:
        table, beta = (
            self.outcomes.likelihood(self.theta),
            self.case.problem.target_values(self.theta),
        )
        count, log_prior = len(self.outcomes.log_weights), np.log(self.weights)
        for rows in np.array_split(
            np.arange(count), min(count, count * len(log_prior) // BLOCK + 1)
        ):
            logs = table(rows)
            joint = logs + log_prior
            top = joint.max(axis=1)
            if not (possible := top > LOG_ZERO / 2).all():
                rows, logs, joint, top = (
                    rows[possible],
                    logs[possible],
                    joint[possible],
                    top[possible],
                )
            joint -= top[:, None]
            columns = np.flatnonzero(joint.max(axis=0, initial=-np.inf) > -REMOTE)
            log_root = joint[:, columns] / 2
            root = np.exp(log_root)
            total = np.einsum("rc,rc->r", root, root)
            root /= np.sqrt(total)[:, None]
            marginal = (
                np.full(len(rows), 1 / count)
                if self.drawn
                else total * np.exp(top + self.outcomes.log_weights[rows])
            )
            near = beta[:, columns]
            error = (near - ((root * root) @ near.T)[..., None]) * root[:, None]
            if len(rows):
                yield Block(
                    rows,
                    columns,
                    marginal,
                    logs[:, columns],
                    log_root - np.log(total)[:, None] / 2,
                    root,
                    error,
                )


class Form(Protocol):
    """A matrix (k, k) that follows from sums over the joint distribution."""

    @property
    def cost(self) -> int:
        """The work for a pair of an outcome and a point, against that of the Bayes risk."""

    @property
    def whole(self) -> bool:
        """Whether it looks at the data themselves."""

    def cover(self, theta: Array) -> Array:
        """The points at which it needs the likelihood."""

    def sums(self, joint: Joint) -> list[Array]: ...

    def matrix(self, sums: list[Array]) -> Array: ...


class PosteriorCovariance:
    """E[eeᵀ], with e = β − E[β|y]."""

    cost, whole = 1, False

    def cover(self, theta: Array) -> Array:
        return theta

    def sums(self, found: Joint) -> list[Array]:
        return [
            np.sum(
                [
                    np.tensordot(b.marginal, b.error @ b.error.mT, 1)
                    for b in found.blocks()
                ],
                axis=0,
            )
        ]

    def matrix(self, sums: list[Array]) -> Array:
        return sums[0]


class Figure(NamedTuple):
    matrix: Array
    error: float  # of its trace, by quadrature
    standard_error: float | None = None  # of its trace, if it was sampled


NO_DATA = Outcomes(
    np.zeros(1), lambda theta: lambda rows: np.zeros((1, theta.shape[1])), no_summary
)


def by_quadrature(
    case: Case, mesh: Mesh, form: Form, level: int, pairs: float = MOST_PAIRS
) -> Joint | None:
    """The joint rule of a level, if it has at most so many pairs."""
    theta, weights = rule(case, mesh, level)
    most = int(min(pairs / form.cost / len(weights), MOST_OUTCOMES))
    outcomes = (
        case.model.outcomes(
            SumRequest(form.cover(theta), case.n, level, most, form.whole)
        )
        if case.n
        else NO_DATA
    )
    return outcomes and Joint(case, theta, weights, outcomes, drawn=False)


def by_sampling(
    case: Experiment, nodes: tuple[Array, Array], form: Form, count: int, seed: int
) -> Joint:
    draws, (theta, weights) = Draws(count, seed), nodes
    chosen = np.minimum(
        np.searchsorted(np.cumsum(weights), draws.uniform(1)[0]), len(weights) - 1
    )
    outcomes = case.model.simulate(
        SumRequest(form.cover(theta), case.n, whole=form.whole), chosen, draws
    )
    return Joint(case, theta, weights, outcomes, drawn=True)


def converged(matrices: Iterator[Array], tol: float = TOL) -> Figure | None:
    """The first matrix that agrees with the one before it, or the last; None if there are not two."""
    before, figure = next(matrices, None), None
    for matrix in matrices:
        change = float(np.abs(np.diag(matrix - before)).sum())
        # A slow sum may agree with its predecessor by chance, so a tenth of the change before counts too.
        slow = figure.error / 10 if figure and change > tol * np.trace(matrix) else 0.0
        before, figure = (
            matrix,
            Figure(matrix, max(SAFETY * change, slow) + 1e-12 * np.trace(matrix)),
        )
        if change <= tol * np.trace(matrix):
            break
    return figure


def levels(mesh: Mesh) -> range:
    return range(len(DEGREES[mesh.dimension]))


def averaged(case: Case, form: Form, *meshes: Mesh) -> Figure:
    """The form over all data: by quadrature on the first mesh that affords two levels, or by sampling."""

    def matrices(mesh: Mesh, second: Joint) -> Iterator[Array]:
        for level in levels(mesh):
            report(f"Summing over the data, level {level + 1}")
            joint = (
                second
                if level == 1
                else by_quadrature(
                    case, mesh, form, level, MOST_PAIRS / (4 if level > 1 else 1)
                )
            )
            if joint is None:
                return
            yield form.matrix(form.sums(joint))

    for mesh in meshes:
        if (second := by_quadrature(case, mesh, form, 1)) and (
            figure := converged(matrices(mesh, second))
        ):
            return figure
    return sampled(case, meshes[-1], form)


def sample_count(case: Experiment, pairs: float) -> int:
    """The samples that a replicate can afford, if each costs so many pairs."""
    affordable = MOST_PAIRS / 2 / REPLICATES / pairs / (1 + case.model.size / 200)
    return 2 ** int(np.log2(np.clip(affordable, FEWEST_SAMPLES, MOST_SAMPLES)))


def sampled(case: Case, mesh: Mesh, form: Form) -> Figure:
    """The estimate from scrambled Sobol' points, with the jackknife's standard error over the scramblings.

    The error of the rule in θ, seen by summing the same samples on another, is part of the standard error.
    """
    level = (
        2 if mesh.dimension > 1 and mesh.size < 100 else 1 if mesh.size < 2000 else 0
    )
    nodes = rule(case, mesh, level)
    count = sample_count(case, form.cost * len(nodes[1]))
    parts = []
    for seed in range(REPLICATES):
        report("Sampling the data", done=seed, total=REPLICATES)
        parts.append(form.sums(drawn := by_sampling(case, nodes, form, count, seed)))
    theta, weights = rule(case, mesh, abs(level - 1))
    other = form.sums(replace(drawn, theta=theta, weights=weights))
    error = abs(float(np.trace(form.matrix(other) - form.matrix(parts[-1]))))
    totals = [np.sum(terms, axis=0) for terms in zip(*parts, strict=True)]

    def without(part: list[Array]) -> float:
        return np.trace(
            form.matrix(
                [(a - b) / (REPLICATES - 1) for a, b in zip(totals, part, strict=True)]
            )
        )

    spread = float(np.std([without(part) for part in parts]) * np.sqrt(REPLICATES - 1))
    return Figure(
        form.matrix([total / REPLICATES for total in totals]),
        error,
        float(np.hypot(spread, error)),
    )


def given_data(case: Case, mesh: Mesh, outcomes: Outcomes, level: int) -> Joint:
    joint = Joint(case, *rule(case, mesh, level, least=0), outcomes, drawn=True)
    if log_likelihood(outcomes)(joint.theta).max() < LOG_ZERO / 2:
        raise InputError(
            "data is impossible wherever the prior is positive. Check it against the model."
        )
    return joint


def log_likelihood(outcomes: Outcomes) -> Callable[[Array], Array]:
    return lambda theta: outcomes.likelihood(theta)(np.zeros(1, int))[0]
