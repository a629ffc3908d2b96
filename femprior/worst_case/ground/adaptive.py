"""The ground state on the given mesh of Θ, or on one that is adapted to a tolerance."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from femprior.arrays import TINY
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.errors import InputError
from femprior.fem import adapt
from femprior.fem.hp import HpDiscretisation, first_order
from femprior.fem.space import Space
from femprior.fem.wells import follow_wells
from femprior.numerics.matrices import Indefinite
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.ground.hamiltonian import Hamiltonian, hamiltonian_of
from femprior.worst_case.ground.multiplier import best_multiplier
from femprior.worst_case.ground.outcome import as_result
from femprior.worst_case.ground.step import AdaptiveStep, adaptive_step

DEFAULT_ORDER = 2  # on a given mesh
# Cells that were made for the wells are no finer than the order needs. When the order
# is chosen, so many of them count as one cell of the given mesh.
WELL_CELLS = 6
# The entries of the cell matrices in a solve of some hundredths of a second.
CHEAP_ENTRIES = 3 * 10**5
# A collapsing state needs several factorisations, so its refinement stops early.
COLLAPSING_ENTRIES = 25 * 10**5
# A large given mesh may grow by this factor, even past those limits.
MAX_GROWTH = 8


@dataclass(frozen=True)
class Settings:
    """The checked options of `solve`."""

    tol: float
    order: int | None = None
    adapt: bool = True
    solver: str = "auto"


def ground_state(
    problem: Problem, settings: Settings, *, best_prior: bool = False
) -> Result:
    """The bound of the ground state.

    With `best_prior`, or where N varies for the default field, it is the bound of the
    best prior for the field instead.
    """
    hamiltonian = hamiltonian_of(problem)
    solve = partial(solve_adaptively, settings)
    with refusing_rounding():
        if best_prior or hamiltonian.direction.capped:
            last = best_multiplier(hamiltonian, solve, settings.tol)
        else:
            last = solve(hamiltonian, settings.tol)
    return as_result(hamiltonian, last, settings.tol, settings.adapt)


@contextmanager
def refusing_rounding() -> Iterator[None]:
    """Turn the failure of a factorisation or an eigensolver into advice."""
    try:
        yield
    except Indefinite:
        raise InputError(
            "The direction, which by default follows the target's gradient, varies "
            "over more decades than floating point can hold. Shrink the domain to "
            "where the target changes, or give a direction."
        ) from None


def solve_adaptively(
    settings: Settings,
    hamiltonian: Hamiltonian,
    tol: float,
    hp: HpDiscretisation | None = None,
    steps: int = adapt.MAX_PASSES,
) -> AdaptiveStep:
    """Solve, estimate and refine, starting from `hp` or from a first mesh."""
    if not settings.adapt:
        hp = hp or _given_discretisation(hamiltonian, settings)
        return _solve_without_refining(hamiltonian, hp, tol, settings.solver)
    hp = hp or _first_discretisation(hamiltonian, settings, tol)
    lowest: AdaptiveStep | None = None

    def solve(hp: HpDiscretisation) -> AdaptiveStep:
        nonlocal lowest
        step = adaptive_step(hamiltonian, hp, tol, settings.solver)
        if lowest is None or step.state.energy <= lowest.state.energy:
            lowest = step
        return step

    limit = _entry_limit(hamiltonian)
    best = adapt.adapt(hp, solve, limit, steps, lambda step: step.noise)
    if best.estimate.errors.sum() <= 1 or lowest is None:
        return best
    # The loop gave up, and may not have certified the step of least energy.
    return max(best, lowest, key=lambda step: step.certificate.bound)


def require_fit(mesh: Mesh, order: int) -> None:
    """Refuse a mesh and order whose matrices would not fit into memory."""
    entries = adapt.entries(mesh.size, mesh.dimension, order)
    if entries > adapt.MAX_ENTRIES:
        raise InputError(
            f"{mesh.size:,} cells of order {order} need {entries:.2g} matrix entries, "
            f"past the limit of {adapt.MAX_ENTRIES:.0g}. Use a lower order or a "
            "coarser mesh."
        )


def _solve_without_refining(
    hamiltonian: Hamiltonian, hp: HpDiscretisation, tol: float, solver: str
) -> AdaptiveStep:
    """One step. On a small mesh, a solve at a higher order measures its error.

    The indicators are very cautious on a coarse mesh.
    """
    step = adaptive_step(hamiltonian, hp, tol, solver, final=True)
    higher = replace(hp, order=hp.order + 2)
    if not hamiltonian.elliptic or higher.entries > CHEAP_ENTRIES or step.error < tol:
        return step
    loose = max(tol, 1e-5 * step.error)
    reference = adaptive_step(hamiltonian, higher, loose, "auto", final=True)
    gain = abs(reference.score - step.score) / max(reference.score, step.score, TINY)
    error = np.clip(step.error, gain, gain + reference.error)
    return replace(step, error=float(error))


def _given_discretisation(
    hamiltonian: Hamiltonian, settings: Settings
) -> HpDiscretisation:
    mesh = hamiltonian.problem.domain.mesh
    order = settings.order or DEFAULT_ORDER
    require_fit(mesh, order)
    return _discretisation(hamiltonian, mesh, order, settings)


def _first_discretisation(
    hamiltonian: Hamiltonian, settings: Settings, tol: float
) -> HpDiscretisation:
    """A mesh that resolves the model and the wells, and an order that suits `tol`."""
    mesh = hamiltonian.problem.features.mesh
    p = mesh.dimension
    given_cells = mesh.size
    order = settings.order or first_order(given_cells, p, tol)
    while order <= p and mesh.size < 10**4 and _lacks_unknowns(mesh, order):
        mesh = refine(mesh)

    elliptic = hamiltonian.elliptic
    # A collapsing state never meets `tol` at once, and needs room for a refinement.
    room = _entry_limit(hamiltonian) // (1 if elliptic else MAX_GROWTH)
    max_cells = room // adapt.entries(1, p, settings.order or 4)
    wells = follow_wells(
        mesh, hamiltonian.coefficients, hamiltonian.tensor, order, tol, max_cells
    )

    kept = np.isinf(wells.excluded_potential)
    cells = max(int(kept.sum()) // (WELL_CELLS if elliptic else 1), given_cells)
    order = settings.order or first_order(cells, p, tol)
    require_fit(wells.mesh.part(kept), order)
    hp = _discretisation(hamiltonian, wells.mesh, order, settings)
    hp = replace(hp, excluded_potential=wells.excluded_potential, stretch=wells.stretch)
    return hp.with_corner_layers(tol) if elliptic else hp


def _discretisation(
    hamiltonian: Hamiltonian, mesh: Mesh, order: int, settings: Settings
) -> HpDiscretisation:
    tensor = hamiltonian.tensor
    indicator = hamiltonian.problem.features.indicator
    fixed = settings.order is not None
    return HpDiscretisation.first(mesh, order, tensor, indicator, fixed_order=fixed)


def _entry_limit(hamiltonian: Hamiltonian) -> int:
    """The most entries in the cell matrices of an adapted mesh."""
    mesh = hamiltonian.problem.features.mesh
    given = adapt.entries(mesh.size, mesh.dimension, DEFAULT_ORDER)
    usual = adapt.ADAPTIVE_ENTRIES if hamiltonian.elliptic else COLLAPSING_ENTRIES
    return min(max(usual, MAX_GROWTH * given), adapt.MAX_ENTRIES)


def _lacks_unknowns(mesh: Mesh, order: int) -> bool:
    """Whether a tenth of the cells have no unknown. There ψ = 0, and no error shows."""
    space = Space(mesh, order)
    has_unknown = (space.unknowns < space.size).any(axis=0)
    return bool(has_unknown.mean() <= 0.9)
