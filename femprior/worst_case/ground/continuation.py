"""Ground states for a run of neighbouring n, each on the mesh and from the state of the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from femprior.fem.eigen import Eigenpair
from femprior.fem.hp import MAX_ORDER, HpDiscretisation
from femprior.problem import Problem
from femprior.result import Result
from femprior.threads import single_threaded
from femprior.worst_case.ground.adaptive import (
    Hamiltonians,
    Settings,
    ground_state,
    solve_from,
)
from femprior.worst_case.ground.hamiltonian import Hamiltonian
from femprior.worst_case.ground.outcome import as_result
from femprior.worst_case.ground.step import Pass, solve_on

NEIGHBOURS = 3.0  # values of n further apart than this factor share nothing
RESERVE = 0.06  # a mesh is refined for this share of the tolerance, so that it lasts for several values
OVERGROWN = (
    3  # a mesh whose matrices have grown so much since it was made is made afresh
)
SMALL = 2 * 10**4  # entries, below which a pass takes about as long at any order


def ground_states(
    problem: Problem, ns: Sequence[float], settings: Settings
) -> Iterator[Result]:
    """Every result is certified and estimated like one solved alone."""
    operators, run = Hamiltonians(problem), _Run(settings)
    memory: WeakKeyDictionary = WeakKeyDictionary()
    for n, following in zip(ns, [*ns[1:], -1.0], strict=False):
        operator = replace(operators.at(n), memory=memory)
        if operator.direction.capped or not operator.elliptic:
            yield single_threaded(ground_state)(operator.problem, settings)
            continue
        final = run.solve(operator)
        yield as_result(operator, final, settings.tol, settings.adapt)
        run.advance(final, following / n if n else -1)


class _Run:
    """What one n hands to the next."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.plan: HpDiscretisation | None = None
        self.state: Eigenpair | None = None
        self.used = (
            0.0  # the share of the tolerance that the last pass on this plan used
        )
        self.most_entries = 0

    @single_threaded
    def solve(self, operator: Hamiltonian) -> Pass:
        settings, tol = self.settings, self.settings.tol
        if self.plan is None:
            final = solve_from(settings, operator, tol)
            self.most_entries = OVERGROWN * final.plan.entries
            return final
        final = solve_on(
            operator,
            self.plan,
            tol,
            settings.solver,
            last=not settings.adapt,
            start=self.state,
        )
        if settings.adapt and final.estimate.errors.sum() > 1:
            return solve_from(settings, operator, tol, self._lasting(final))
        return final

    def advance(self, final: Pass, factor: float) -> None:
        """Prepare for an n so many times larger, refining now if a pass on this mesh would be wasted."""
        used = float(final.estimate.errors.sum())
        growth = used / self.used if final.plan is self.plan and self.used else 1.5
        plan, self.state, self.used = final.plan, final.state, used
        if near := 1 / NEIGHBOURS <= factor <= NEIGHBOURS:
            if self.settings.adapt and used * growth > 0.9:
                plan, self.state, self.used = self._lasting(final), None, 0.0
            elif self._underintegrated(final):
                plan, self.state, self.used = (
                    replace(plan, order=plan.order + 2),
                    None,
                    0.0,
                )
            near = plan.entries <= self.most_entries
        self.plan = plan.with_scaled_potential(factor) if near else None

    def _underintegrated(self, final: Pass) -> bool:
        """Whether a small mesh had to divide its integrals for a smooth F. A higher order costs less."""
        plan, certificate = final.plan, final.certificate
        free = (
            self.settings.adapt
            and not plan.fixed_order
            and plan.order + 2 <= MAX_ORDER[plan.mesh.dimension]
        )
        return (
            free
            and plan.entries < SMALL
            and certificate.integrals.pieces is not None
            and not len(final.jumps)
        )

    @staticmethod
    def _lasting(final: Pass) -> HpDiscretisation:
        return final.plan.improved(final.judged_by(RESERVE))
