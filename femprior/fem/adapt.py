"""The adaptive loop: solve, estimate, mark and refine, up to a tolerance or a limit.

A discretisation, such as those of `hp` and `boundary_layers`, does its own marking and
refining. Work and memory are measured by the number of entries in all cell matrices.
"""

from collections.abc import Callable
from math import comb, log
from typing import Any, Protocol, Self, TypeVar

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.estimate import Estimate
from femprior.numerics.matrices import Indefinite
from femprior.progress import report

# With so many entries, the solvers need about 6 GB.
MAX_ENTRIES = 2 * 10**8
# Refinement stops at so many entries.
ADAPTIVE_ENTRIES = 4 * 10**7
# A cell's other arrays take as much room as so many entries.
CELL_ENTRIES = 36
MAX_PASSES = 60
# Progress is judged over so many steps, or once the entries have grown so many times.
PATIENCE = 3
LARGE_GROWTH = 50
# Refinement is pointless once noise is so many times the discretisation error.
NOISE_DOMINATES = 10


class Solution(Protocol):
    """What one solve tells the loop."""

    @property
    def score(self) -> float:
        """Higher is better. The best solution is returned if none converges."""

    @property
    def estimate(self) -> Estimate:
        """Each cell's error in units of the tolerance. A sum of at most 1 meets it."""

    @property
    def jumps(self) -> Array:
        """The cells in which a coefficient was found to be discontinuous."""


class Improvable(Protocol):
    """What the loop needs of a discretisation."""

    @property
    def mesh(self) -> Mesh: ...

    @property
    def order(self) -> int: ...

    @property
    def entries(self) -> int: ...

    def improved(self, solution: Any) -> Self | None: ...


S = TypeVar("S", bound=Solution)
D = TypeVar("D", bound=Improvable)


def entries(cells: int, dimension: int, order: int) -> int:
    """The number of entries in all cell matrices."""
    return cells * max(comb(order + dimension, dimension) ** 2, CELL_ENTRIES)


def adapt(
    discretisation: D,
    solve: Callable[[D], S],
    limit: int = ADAPTIVE_ENTRIES,
    passes: int = MAX_PASSES,
    noise: Callable[[S], float] = lambda solution: 0.0,
) -> S:
    """Improve a discretisation until its solution meets the tolerance.

    Parameters
    ----------
    discretisation : Improvable
        The one to start from.
    solve : callable
        Gives the `Solution` on a discretisation.
    limit, passes : int
        The most entries, and the most solves.
    noise : callable
        A solution's error that no mesh can cure, in units of the tolerance.

    Returns
    -------
    Solution
        The first that meets the tolerance or, failing that, the one of the best score.
    """
    best: S | None = None
    history: list[tuple[int, float]] = []
    for _ in range(passes):
        try:
            solution = solve(discretisation)
        except Indefinite:
            # Rounding can do this where a coefficient spans dozens of decades.
            if best is None:
                raise
            break
        error = solution.estimate.errors.sum()
        if error <= 1:
            return solution
        if best is None or solution.score >= best.score:
            best = solution
        if noise(solution) > NOISE_DOMINATES * error:
            break
        report(
            f"{discretisation.mesh.size:,} cells of order {discretisation.order} "
            f"miss the tolerance {error:.2g}-fold; refining"
        )
        history.append((discretisation.entries, error))
        better = discretisation.improved(solution)
        if better is None or _is_futile(history, limit):
            break
        spent = sum(size for size, _ in history)
        if better.entries > limit or spent > 2 * limit:
            break
        discretisation = better
    assert best is not None
    return best


def _is_futile(history: list[tuple[int, float]], limit: int) -> bool:
    """Whether the last steps, (entries, error) each, show that refining is in vain.

    It is if the error falls more slowly than the work grows, and at that rate would
    clearly miss the tolerance even at the limit. Cheap steps are tried all the same.
    """
    old_entries, old_error = history[-PATIENCE - 1 :][0]
    new_entries, new_error = history[-1]
    growth = new_entries / old_entries
    if len(history) <= PATIENCE and growth < LARGE_GROWTH:
        return False
    if growth == 1:
        return True
    rate = (log(old_error) - log(new_error)) / log(growth)
    needed_rate = log(new_error / 2) / log(max(limit / new_entries, 2))
    return new_entries > limit / 20 and rate < min(needed_rate, 1)
