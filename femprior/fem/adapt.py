"""The adaptive loop: solve, estimate and improve a plan, until the tolerance or a limit is reached."""

from collections.abc import Callable
from math import comb
from typing import Any, Protocol, Self, TypeVar

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.estimate import Estimate
from femprior.numerics.matrices import Indefinite
from femprior.progress import report

MAX_ENTRIES = (
    2 * 10**8
)  # in all cell matrices together; the solvers then need about 6 GB
ADAPTIVE_ENTRIES = 4 * 10**7  # refinement stops here, or at a few times the first mesh
CELL_ENTRIES = 36  # a cell's other arrays weigh as much as so many entries
MAX_PASSES = 60
PATIENCE = 3  # passes over which progress is judged
DROWNED = 10  # times the mesh's error: noise beyond this makes refinement pointless


class Solution(Protocol):
    """What a pass tells the loop."""

    @property
    def score(self) -> float:
        """Higher is better; the best pass is returned if none converges."""

    @property
    def estimate(self) -> Estimate:
        """Each cell's error as a share of the tolerance: the loop ends when they sum to at most 1."""

    @property
    def jumps(self) -> Array:
        """The cells in which a coefficient was found to jump."""


class Improvable(Protocol):
    """What the loop needs of a plan."""

    @property
    def mesh(self) -> Mesh: ...

    @property
    def order(self) -> int: ...

    @property
    def entries(self) -> int: ...

    def improved(self, solution: Any) -> Self: ...


S = TypeVar("S", bound=Solution)
P = TypeVar("P", bound=Improvable)


def entries(cells: int, dimension: int, order: int) -> int:
    """The number of entries in all cell matrices, which measures both memory and work."""
    return cells * max(comb(order + dimension, dimension) ** 2, CELL_ENTRIES)


def _hopeless(history: list[tuple[int, float]], limit: int) -> bool:
    """Whether the last passes, (entries, miss) each, could refine nothing or gained far too little."""
    if len(history) <= PATIENCE:
        return False
    (before, missed_before), (now, missed) = history[-PATIENCE - 1], history[-1]
    return now == before or (now > limit / 20 and missed > max(10, missed_before / 2))


def adapt(
    plan: P,
    solve: Callable[[P], S],
    limit: int = ADAPTIVE_ENTRIES,
    passes: int = MAX_PASSES,
    noise: Callable[[S], float] = lambda solution: 0.0,
) -> tuple[S, P]:
    """The first solution that meets the tolerance or, when cell matrices pass `limit` entries, the best.

    `noise` is a solution's error that no mesh can cure, as a share of the tolerance.
    """
    limit = min(max(limit, 8 * plan.entries), MAX_ENTRIES)
    best: tuple[S, P] | None = None
    history: list[tuple[int, float]] = []
    for _ in range(passes):
        try:
            solution = solve(plan)
        except Indefinite:  # rounding has won, as where v spans dozens of decades
            if best is None:
                raise
            break
        missed = solution.estimate.errors.sum()
        if missed <= 1:
            return solution, plan
        if best is None or solution.score >= best[0].score:
            best = solution, plan
        if noise(solution) > DROWNED * missed:
            break
        report(
            f"{plan.mesh.size:,} cells of order {plan.order} miss the tolerance {missed:.2g}-fold; refining"
        )
        history.append((plan.entries, missed))
        plan = plan.improved(solution)
        if plan.entries > limit or _hopeless(history, limit):
            break
    assert best is not None
    return best
