"""The ground state on a mesh of Θ: on the given one, or on one that is adapted to a tolerance."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from femprior.bounds.direction import Direction
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.errors import InputError
from femprior.fem import adapt
from femprior.fem.element import lattice
from femprior.fem.hp import HpDiscretisation, first_order
from femprior.fem.space import Space
from femprior.fem.wells import Wells, follow_wells
from femprior.numerics.matrices import Indefinite
from femprior.problem import Problem
from femprior.resolution.meshes import has_jumps
from femprior.result import Result
from femprior.worst_case.ground.hamiltonian import Hamiltonian
from femprior.worst_case.ground.multiplier import best_tilt
from femprior.worst_case.ground.outcome import as_result
from femprior.worst_case.ground.step import Pass, solve_on

DEFAULT_ORDER = 2  # on a given mesh
FROZEN_SAMPLES = 2**14  # on which the hardest region is sought, where F jumps
WELL_CELLS = 6  # cells made for wells that count as one of the given mesh, when the order is chosen
CHEAP_ENTRIES = 3 * 10**5  # a solve of some hundredths of a second
COLLAPSING_ENTRIES = (
    5 * 10**6
)  # a collapsing state is factored several times, so refinement stops sooner


@dataclass(frozen=True)
class Settings:
    tol: float
    order: int | None = None
    adapt: bool = True
    solver: str = "auto"


class Hamiltonians:
    """The D-operator at any n, for the problem's direction or, by default, for a continuous one."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.direction = problem, Direction(problem)

    def at(self, n: float) -> Hamiltonian:
        problem, direction = self.problem, self.direction.at(n)
        if (
            problem.direction is None
            and direction.follows_fisher
            and direction.constant is None
            and self._jumps
        ):
            mesh = problem.domain.mesh
            steps = max(2, round((FROZEN_SAMPLES / mesh.size) ** (1 / mesh.dimension)))
            theta = mesh.chart(
                0.01 / (mesh.dimension + 1) + 0.99 * lattice(mesh.dimension, steps)
            )[0]
            direction = direction.freeze(
                theta.reshape(len(theta), -1), np.tile(mesh.roots, theta.shape[1])
            )
        return Hamiltonian(direction)

    @cached_property
    def _jumps(self) -> bool:
        return has_jumps(self.problem.indicator, self.problem.domain.mesh)


def hamiltonian_of(problem: Problem) -> Hamiltonian:
    return Hamiltonians(problem).at(problem.n)


def ground_state(
    problem: Problem, settings: Settings, *, best_prior: bool = False
) -> Result:
    """The ground state's bound. With `best_prior`, or where the default N varies, the best prior's."""
    operator = hamiltonian_of(problem)
    try:
        if best_prior or operator.direction.capped:
            final = best_tilt(operator, partial(solve_from, settings), settings.tol)
        else:
            final = solve_from(settings, operator, settings.tol)
    except Indefinite:
        raise InputError(
            "The direction, which by default follows the target's gradient, varies over more decades than "
            "floating point can hold. Shrink the domain to where the target changes, or give a direction."
        ) from None
    return as_result(operator, final, settings.tol, settings.adapt)


def solve_from(
    settings: Settings,
    operator: Hamiltonian,
    tol: float,
    plan: HpDiscretisation | None = None,
    passes: int = adapt.MAX_PASSES,
) -> Pass:
    """The last pass of the adaptive loop from this plan, or from a fresh one."""
    plan = plan or first_plan(operator, settings, tol)
    if not settings.adapt:
        return _on_given_mesh(operator, plan, tol, settings.solver)
    one_pass = partial(solve_on, operator, tol=tol, solver=settings.solver)
    return adapt.adapt(plan, one_pass, _limit(operator), passes, lambda one: one.noise)[
        0
    ]


def _on_given_mesh(
    operator: Hamiltonian, plan: HpDiscretisation, tol: float, solver: str
) -> Pass:
    """A coarse mesh's own estimate is very cautious, but there a higher order is cheap and tells better."""
    own, higher = (
        solve_on(operator, plan, tol, solver, last=True),
        replace(plan, order=plan.order + 2),
    )
    if not operator.elliptic or higher.entries > CHEAP_ENTRIES or own.error < tol:
        return own
    other = solve_on(operator, higher, max(tol, 1e-5 * own.error), "auto", last=True)
    distance = abs(other.score - own.score) / max(other.score, own.score, 1e-300)
    return replace(
        own,
        error=min(own.error, distance + other.error)
        if distance < own.error
        else distance,
    )


def _limit(operator: Hamiltonian) -> int:
    return adapt.ADAPTIVE_ENTRIES if operator.elliptic else COLLAPSING_ENTRIES


def first_plan(
    operator: Hamiltonian, settings: Settings, tol: float
) -> HpDiscretisation:
    """The given mesh or, to adapt from, one that has found the wells."""
    mesh = (
        operator.problem.resolved_mesh
        if settings.adapt
        else operator.problem.domain.mesh
    )
    order = settings.order
    p, wells = mesh.dimension, Wells(mesh, np.full(mesh.size, -np.inf))
    tensor = operator.tensor if operator.elliptic else None
    if settings.adapt:
        given = mesh.size
        lowest, highest = (
            order or first_order(given, p, tol, rough) for rough in (True, False)
        )
        while lowest <= p and mesh.size < 10**4 and not _fills(mesh, lowest):
            mesh = refine(mesh)
        most = _limit(operator) // adapt.entries(1, p, order or 4)
        wells = follow_wells(mesh, operator.survey, tensor, highest, tol, most)
        # Cells made for the wells are no finer than the order needs, so they count for less.
        counted = int(np.isinf(wells.excluded_potential).sum()) // (
            WELL_CELLS if operator.elliptic else 1
        )
        order = order or first_order(max(counted, given), p, tol, wells.anharmonic)
    order = order or DEFAULT_ORDER
    require_fit(
        wells.mesh.part(np.isinf(wells.excluded_potential)) if settings.adapt else mesh,
        order,
    )
    tensor = np.diag(mesh.scale**2) if tensor is None else tensor
    plan = HpDiscretisation.first(
        wells.mesh,
        order,
        tensor,
        operator.problem.indicator,
        fixed_order=settings.order is not None,
    )
    plan = replace(
        plan, excluded_potential=wells.excluded_potential, stretch=wells.stretch
    )
    return (
        plan.with_corner_layers(tol) if settings.adapt and operator.elliptic else plan
    )


def _fills(mesh: Mesh, order: int) -> bool:
    """Whether nearly all cells have an unknown. In one without, ψ is zero and no error would show."""
    space = Space(mesh, order)
    return bool((space.unknowns < space.size).any(axis=0).mean() > 0.9)


def require_fit(mesh: Mesh, order: int) -> None:
    """Refuse a mesh and order whose matrices would not fit into memory."""
    if (count := adapt.entries(mesh.size, mesh.dimension, order)) > adapt.MAX_ENTRIES:
        raise InputError(
            f"{mesh.size:,} cells of order {order} need {count:.2g} matrix entries, past the limit of "
            f"{adapt.MAX_ENTRIES:.0g}. Use a lower order or a coarser mesh."
        )
