"""Continuation in n: each solve starts from the mesh and state of the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from femprior.bounds.direction import Direction
from femprior.fem.hp import MAX_ORDER, HpDiscretisation
from femprior.problem import Problem
from femprior.result import Result
from femprior.threads import single_threaded
from femprior.worst_case.ground.adaptive import (
    Settings,
    ground_state,
    refusing_rounding,
    solve_adaptively,
)
from femprior.worst_case.ground.eigenproblem import WarmStart
from femprior.worst_case.ground.hamiltonian import (
    FisherCache,
    Hamiltonian,
)
from femprior.worst_case.ground.outcome import as_result
from femprior.worst_case.ground.step import AdaptiveStep, adaptive_step

# Values of n that are further apart than this factor share nothing.
MAX_RATIO = 3.0
# Shares of the tolerance. Once its error passes the first, a mesh is refined for the
# second, so that it lasts for several n.
NEARLY_SPENT = 0.6
REFINEMENT_TARGET = 0.2
# A mesh whose matrices have grown by this factor since the start is made afresh.
MAX_GROWTH = 3
# With fewer entries in the cell matrices, a step takes about as long at any order.
FEW_ENTRIES = 2 * 10**4


def ground_states(
    problem: Problem, ns: Sequence[float], settings: Settings
) -> Iterator[Result]:
    """The result for each n. It is certified and estimated as if solved alone."""
    direction = Direction(problem)
    continuation = _Continuation(settings)
    cache = FisherCache()
    for i, n in enumerate(ns):
        direction = direction.at(n)
        hamiltonian = Hamiltonian(direction.continuous, cache=cache)
        if hamiltonian.direction.capped or not hamiltonian.elliptic:
            yield single_threaded(ground_state)(hamiltonian.problem, settings)
            continue
        step = continuation.solve(hamiltonian)
        yield as_result(hamiltonian, step, settings.tol, settings.adapt)
        if i + 1 < len(ns):
            continuation.advance(step, ns[i + 1] / n if n else 0)


class _Continuation:
    """What one n hands on to the next."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.hp: HpDiscretisation | None = None
        self.start: WarmStart | None = None
        self.max_entries = 0

    @single_threaded
    @refusing_rounding()
    def solve(self, hamiltonian: Hamiltonian) -> AdaptiveStep:
        settings = self.settings
        tol = settings.tol
        if self.hp is None:
            step = solve_adaptively(settings, hamiltonian, tol)
            self.max_entries = MAX_GROWTH * step.hp.entries
            return step
        final = not settings.adapt
        step = adaptive_step(
            hamiltonian, self.hp, tol, settings.solver, final=final, start=self.start
        )
        if final or step.estimate.errors.sum() <= 1:
            return step
        return solve_adaptively(settings, hamiltonian, tol, _refined(step))

    def advance(self, step: AdaptiveStep, ratio: float) -> None:
        """Prepare for an n that is `ratio` times that of this step."""
        if not 1 / MAX_RATIO <= ratio <= MAX_RATIO:
            self.hp = None
            return
        hp = step.hp
        if self.settings.adapt and step.estimate.errors.sum() > NEARLY_SPENT:
            hp = _refined(step)
        elif self.settings.adapt and _underintegrated(step):
            hp = replace(hp, order=hp.order + 2)

        unchanged = hp is step.hp
        self.start = (
            WarmStart(step.state.estimator.space, step.state.eigenpair)
            if unchanged
            else None
        )
        fits = hp.entries <= self.max_entries
        self.hp = hp.with_scaled_potential(ratio) if fits else None


def _refined(step: AdaptiveStep) -> HpDiscretisation:
    estimate = step.estimate / REFINEMENT_TARGET
    return step.hp.improved(replace(step, estimate=estimate))


def _underintegrated(step: AdaptiveStep) -> bool:
    """Whether a small mesh had to subdivide its integrals for a smooth F.

    A higher order, with its finer rule, then costs less.
    """
    hp = step.hp
    may_rise = not hp.fixed_order and hp.order + 2 <= MAX_ORDER[hp.mesh.dimension]
    integrals = step.certificate.integrals
    subdivided = integrals.pieces is not None and not len(integrals.jumps)
    return may_rise and hp.entries < FEW_ENTRIES and subdivided
