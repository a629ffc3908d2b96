"""The ground state on meshes too large to factor: LOBPCG, preconditioned by multigrid."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from femprior.arrays import Array
from femprior.fem.eigen import Eigenpair
from femprior.fem.form import Form
from femprior.fem.ordering import Ordered, local_order
from femprior.fem.space import Space
from femprior.numerics.lobpcg import Accuracy, Operator, lobpcg
from femprior.numerics.matrices import superlu
from femprior.numerics.multigrid import Halves, Level, coarsened, v_cycle
from femprior.threads import both

# The coarsest level is shifted by so many times the linear-element energy, which damps the next few states
# faster. Above this order, linear elements follow the ground state too badly for that.
SHIFT, SHIFTED_ORDER = 2.0, 2
START = Accuracy(1e-4)  # the linear-element state is only a start
OCCUPIED = (
    0.02  # below this share of its peak, a state is taken to be between two wells
)
MAX_WELLS = 8  # followed at once


def multilevel(
    energy: Form, mass: Form, lows: Array, wanted: Accuracy, steps: int, gain: float
) -> Eigenpair:
    """Start from the state of linear elements. `lows` is the least potential of each cell.

    A cycle may underrate an error by the factor `gain`, so its result is multiplied by that.
    """
    space, order = energy.space, local_order(energy.space.mesh)
    fine = linear = Ordered(space if space.order == 1 else Space(space.mesh, 1), order)
    begin = partial(_linear_stage, linear, energy, mass, lows, steps)
    if space.order == 1:
        matrix, levels, inverse, start = begin()
    else:
        fine = Ordered(space, order)
        top, (_, levels, inverse, start) = both(
            lambda: Level(
                Halves(fine.triangle(energy)), fine.space.embedding(linear.space)
            ),
            begin,
            space.size,
        )
        matrix, levels, start = (
            top.matrix,
            [top, *levels],
            np.array([top.prolong @ well for well in start]),
        )
    back, forth = fine.back, fine.forth

    def cycle(load: Array) -> Array:
        x = v_cycle(levels, inverse, load)
        x *= gain
        return x

    x, value, error, met = lobpcg(
        matrix.dot, fine.form(mass).__matmul__, cycle, start, wanted, steps
    )
    return Eigenpair(
        x[back],
        value,
        "lobpcg",
        met,
        lambda load: cycle(load[forth])[back],
        error=error,
    )


def _linear_stage(
    linear: Ordered, energy: Form, mass: Form, lows: Array, steps: int
) -> tuple[Halves, list[Level], Operator, Array]:
    """The matrix of linear elements, the levels from there down, the coarsest inverse, and start vectors."""
    space = linear.original
    matrix = Halves(linear.triangle(energy.lowered(space)))
    lumped = (mass.lowered(space) @ np.ones(space.size))[linear.forth]
    levels, coarsest = coarsened(matrix)
    inverse = superlu(coarsest).solve
    cycle = partial(v_cycle, levels, inverse)
    x, value, *_ = lobpcg(
        matrix.dot, lumped.__mul__, cycle, cycle(lumped)[None], START, steps
    )
    if energy.space.order <= SHIFTED_ORDER:
        inverse = _shifted(inverse, levels, SHIFT * value * lumped)
    return (
        matrix,
        levels,
        inverse,
        _by_well(linear.space, matrix.lower, np.abs(x), linear.by_cell(lows < value)),
    )


def _shifted(inverse: Operator, levels: list[Level], shift: Array) -> Operator:
    """H⁻¹ + H⁻¹ S H⁻¹ on the coarsest level, for a diagonal S on the first: like (H − S)⁻¹, but definite."""
    for level in levels:
        shift = level.restrict @ shift

    def series(load: Array) -> Array:
        x = inverse(load)
        return x + inverse(shift * x)

    return series


def _by_well(linear: Space, graph: sparse.csr_array, x: Array, allowed: Array) -> Array:
    """Start vectors (wells, size): a single one would stall between tied wells, or stay in the wrong one.

    A well is a connected region where the state x is large, or whose cells are `allowed` at its energy.
    """
    inside = np.append(x > OCCUPIED * x.max(), False)
    inside[linear.unknowns[:, allowed]] = True
    members = np.flatnonzero(inside[:-1])
    count, labels = connected_components(graph[members][:, members], directed=False)
    if count == 1:
        return x[None]
    wells = np.argsort(-np.bincount(labels, x[members] ** 2), kind="stable")[:MAX_WELLS]
    start = np.zeros((len(wells), len(x)))
    start[:, members] = (labels == wells[:, None]) * (x[members] + 1e-9 * x.max())
    start[0] = x
    return start
