"""Sums over the joint distribution of θ and the data, by quadrature or by sampling.

A rule makes that distribution a finite one, for which the Cauchy-Schwarz inequality
holds exactly. So whatever the test function, its bound cannot pass the Bayes risk that
the same rule gives.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Case, Experiment
from femprior.bounds.likelihood.nodes import levels, prior_rule
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.models.outcomes import (
    LOG_ZERO,
    REACH,
    Draws,
    Outcomes,
    SumRequest,
    no_summary,
)
from femprior.progress import report
from femprior.result.answer import Answer

# The work of a sum is its number of pairs of an outcome and a point θ. The most take
# some seconds.
MOST_PAIRS = 2.5e8
PAIRS_PER_BLOCK = 1 << 16
MOST_OUTCOMES = 500_000
# Refinement stops when two levels agree to this. The error of the finer is taken to be
# SAFETY times their difference, which covers sums that converge slowly.
TOL = 1e-7
SAFETY = 2.0
# The independent scramblings that give a standard error, and the samples in each.
REPLICATES = 16
FEWEST_SAMPLES = 16
MOST_SAMPLES = 2048
# A point is skipped if its log-posterior is so far below the largest: 15 deviations.
NEGLIGIBLE_LOG = -112

# The one outcome of an experiment with n = 0.
NO_DATA = Outcomes(
    np.zeros(1), lambda theta: lambda rows: np.zeros((1, theta.shape[1])), no_summary
)

Nodes = tuple[Array, Array]
"""Points θ (p, m) and their prior probabilities (m,)."""


class PosteriorBlock(NamedTuple):
    """The posteriors of r outcomes, on the c points where any of them has mass."""

    rows: Array  # (r,): the indices of the outcomes
    columns: Array  # (c,): the indices of the points
    marginal: Array  # (r,): p(y)
    log_likelihood: Array  # (r, c)
    log_root: Array  # (r, c): log √p(θ|y)
    root: Array  # (r, c): √p(θ|y)
    error: Array  # (r, k, c): (β − E[β|y]) √p(θ|y)


@dataclass(frozen=True, eq=False)
class JointRule:
    """Points θ (p, m) with their prior weights, and outcomes of the data.

    The outcomes are the nodes of a quadrature or, if `drawn`, equally likely samples.
    """

    experiment: Experiment
    theta: Array
    weights: Array
    outcomes: Outcomes
    drawn: bool

    def blocks(self) -> Iterator[PosteriorBlock]:
        likelihood = self.outcomes.likelihood(self.theta)
        beta = self.experiment.problem.targets.values(self.theta)
        log_prior = np.log(self.weights)
        count = len(self.outcomes.log_weights)
        blocks = min(count, count * len(log_prior) // PAIRS_PER_BLOCK + 1)
        for rows in np.array_split(np.arange(count), blocks):
            logs = likelihood(rows)
            log_joint = logs + log_prior
            largest = log_joint.max(axis=1)
            possible = largest > LOG_ZERO / 2
            if not possible.any():
                continue
            if not possible.all():
                rows, logs, log_joint, largest = (
                    each[possible] for each in (rows, logs, log_joint, largest)
                )
            log_joint -= largest[:, None]
            columns = np.flatnonzero(log_joint.max(axis=0) > NEGLIGIBLE_LOG)
            log_root = log_joint.take(columns, axis=1) / 2
            root = np.exp(log_root)
            total = np.einsum("rc,rc->r", root, root)
            root /= np.sqrt(total)[:, None]
            log_root -= np.log(total)[:, None] / 2
            if self.drawn:
                marginal = np.full(len(rows), 1 / count)
            else:
                marginal = total * np.exp(largest + self.outcomes.log_weights[rows])
            targets = beta.take(columns, axis=1)
            posterior_mean = (root * root) @ targets.T
            error = (targets - posterior_mean[..., None]) * root[:, None]
            logs = logs.take(columns, axis=1)
            yield PosteriorBlock(rows, columns, marginal, logs, log_root, root, error)


class PosteriorCovariance:
    """E[eeᵀ] with e = β − E[β|y]. Its trace is the Bayes risk.

    A subclass gives another matrix (k, k) from sums over the joint distribution.

    Attributes
    ----------
    cost
        The work for one pair, relative to that of the Bayes risk.
    reads_data
        Whether it needs the data themselves, and not only their likelihood.
    """

    cost = 1
    reads_data = False

    def cover(self, theta: Array) -> Array:
        """The points whose likely data the sum must include, for nodes θ (p, m)."""
        return theta

    def sums(self, rule: JointRule) -> list[Array]:
        """Arrays that are linear in the distribution, so samples can be averaged."""
        terms = [
            np.tensordot(block.marginal, block.error @ block.error.mT, 1)
            for block in rule.blocks()
        ]
        return [np.sum(terms, axis=0)]

    def matrix(self, sums: list[Array]) -> Array:
        return sums[0]

    def on(self, rule: JointRule) -> Array:
        return self.matrix(self.sums(rule))


class RiskMatrix(NamedTuple):
    """A matrix (k, k), with the errors of its trace."""

    matrix: Array
    error: float  # of the quadrature
    standard_error: float | None = None  # if it was sampled, ...
    samples: int = 0  # ... from so many data sets

    def as_value(self, experiment: Experiment) -> Answer:
        """Its trace, as an answer that claims no bound."""
        return Answer(
            method=experiment.method,
            targets=experiment.problem.targets.names,
            kind="value",
            mse=float(np.trace(self.matrix)),
            matrix=self.matrix,
            error=float(self.error),
            sampled=self.standard_error is not None,
            standard_error=self.standard_error or 0.0,
        )


def evaluate(
    case: Case, functional: PosteriorCovariance, *meshes: Mesh, tol: float = TOL
) -> RiskMatrix:
    """By quadrature on the first mesh that affords two levels, or else by sampling."""
    for mesh in meshes:
        nodes = (prior_rule(case, mesh, level) for level in levels(mesh))
        if found := summed(case, functional, nodes, tol):
            return found
    # The fewer cells the last mesh has, the finer its rule. A second rule checks it.
    if mesh.dimension > 1 and mesh.size < 100:
        pair = 2, 1
    else:
        pair = (1, 0) if mesh.size < 2000 else (0, 1)
    rules = (prior_rule(case, mesh, level) for level in pair)
    return sampled(case, functional, *rules)


def summed(
    experiment: Experiment,
    functional: PosteriorCovariance,
    nodes: Iterable[Nodes],
    tol: float = TOL,
    pairs: float = MOST_PAIRS,
) -> RiskMatrix | None:
    """By ever finer rules in θ and in the data; None unless two are affordable.

    The first two may have so many `pairs`, and the later ones a quarter as many.
    """

    def affordable_rules() -> Iterator[JointRule]:
        for level, own in enumerate(nodes):
            most = pairs if level < 2 else pairs / 4
            rule = quadrature_rule(experiment, functional, own, level, most)
            if rule is None:
                return
            yield rule

    rules = affordable_rules()
    first_two = list(islice(rules, 2))
    if len(first_two) < 2:
        return None
    found = converged(map(functional.on, chain(first_two, rules)), tol)
    assert found is not None
    # No likely datum has a score above REACH.
    rounding = REACH * first_two[1].outcomes.rounding * np.trace(found.matrix)
    return found._replace(error=found.error + rounding)


def converged(matrices: Iterator[Array], tol: float = TOL) -> RiskMatrix | None:
    """The first that agrees with its predecessor, or the last; None without two."""
    previous = next(matrices, None)
    found = None
    for matrix in matrices:
        change = float(np.abs(np.diag(matrix - previous)).sum())
        agrees = change <= tol * np.trace(matrix)
        error = SAFETY * change
        if found and not agrees:
            # A slowly converging sum may come near its predecessor by chance.
            error = max(error, found.error / 10)
        rounding = 1e-12 * np.trace(matrix)
        found = RiskMatrix(matrix, error + rounding)
        if agrees:
            break
        previous = matrix
    return found


def quadrature_rule(
    experiment: Experiment,
    functional: PosteriorCovariance,
    nodes: Nodes,
    level: int,
    pairs: float,
) -> JointRule | None:
    """The rule with the data of that level, if it has at most so many pairs."""
    theta, weights = nodes
    report(f"Summing over the data, level {level + 1}")
    most = int(min(pairs / functional.cost / len(weights), MOST_OUTCOMES))
    cover = functional.cover(theta)
    request = SumRequest(cover, experiment.n, level, most, functional.reads_data)
    outcomes = experiment.model.outcomes(request) if experiment.n else NO_DATA
    if outcomes is None:
        return None
    return JointRule(experiment, theta, weights, outcomes, drawn=False)


def observed_rule(case: Case, mesh: Mesh, observed: Outcomes, level: int) -> JointRule:
    """The rule whose only outcome is the user's data."""
    theta, weights = prior_rule(case, mesh, level, least_mass=0)
    if log_likelihood(observed)(theta).max() < LOG_ZERO / 2:
        raise InputError(
            "data is impossible wherever the prior is positive. "
            "Check it against the model."
        )
    return JointRule(case, theta, weights, observed, drawn=True)


def log_likelihood(observed: Outcomes) -> Callable[[Array], Array]:
    """That of the user's data, as a function of θ (p, m)."""
    return lambda theta: observed.likelihood(theta)(np.zeros(1, int))[0]


def sampled(
    experiment: Experiment,
    functional: PosteriorCovariance,
    nodes: Nodes,
    other_nodes: Nodes,
) -> RiskMatrix:
    """The quasi-Monte Carlo estimate, with the jackknife's standard error.

    The error of the rule in θ is part of the standard error. It is found by summing the
    last samples on the other nodes.
    """
    theta, weights = nodes
    cost = functional.cost * len(weights) * (1 + experiment.model.size / 200)
    affordable = MOST_PAIRS / 2 / REPLICATES / cost
    count = 2 ** int(np.log2(np.clip(affordable, FEWEST_SAMPLES, MOST_SAMPLES)))
    cover = functional.cover(theta)
    request = SumRequest(cover, experiment.n, whole=functional.reads_data)
    replicates = []
    for seed in range(REPLICATES):
        report("Sampling the data", done=seed, total=REPLICATES)
        draws = Draws(count, seed)
        true_points = np.searchsorted(np.cumsum(weights)[:-1], draws.uniform(1)[0])
        outcomes = experiment.model.simulate(request, true_points, draws)
        rule = JointRule(experiment, *nodes, outcomes, drawn=True)
        replicates.append(functional.sums(rule))

    def pooled(parts: list[list[Array]]) -> Array:
        return functional.matrix([np.mean(s, axis=0) for s in zip(*parts, strict=True)])

    other = functional.on(JointRule(experiment, *other_nodes, outcomes, drawn=True))
    error = abs(float(np.trace(other - pooled(replicates[-1:]))))
    jackknife = [
        np.trace(pooled(replicates[:i] + replicates[i + 1 :]))
        for i in range(REPLICATES)
    ]
    deviation = float(np.hypot(np.std(jackknife) * np.sqrt(REPLICATES - 1), error))
    return RiskMatrix(pooled(replicates), error, deviation, count * REPLICATES)
