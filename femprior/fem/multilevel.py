"""The ground state on a large mesh: LOBPCG, preconditioned by multigrid.

The finest level is the given space, the next has linear elements on the same mesh, and
algebraic levels follow. The ground state of the linear elements is the start.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from femprior.arrays import Array
from femprior.fem.eigen import OCCUPIED, Eigenpair
from femprior.fem.form import Form
from femprior.fem.space import Space
from femprior.numerics.lobpcg import Accuracy, lobpcg
from femprior.numerics.matrices import MatVec, superlu
from femprior.numerics.multigrid import GridLevel, SplitMatrix, coarsened, v_cycle
from femprior.threads import both

START_ACCURACY = Accuracy(1e-4)
# The largest block of LOBPCG, which has one vector for each well.
MAX_WELLS = 8


def multilevel(
    energy: Form,
    mass: Form,
    least_potential: Array,
    wanted: Accuracy,
    steps: int,
    overcorrection: float,
) -> Eigenpair:
    """The lowest eigenpair, in at most so many `steps`.

    A V-cycle may underrate an error by the factor `overcorrection`, so its result is
    multiplied by that.
    """
    space = energy.space
    if space.order == 1:
        matrix, levels, coarsest, start = _linear_stage(
            space, energy, mass, least_potential, steps
        )
    else:
        linear = Space(space.mesh, 1)

        def finest_level() -> GridLevel:
            matrix = SplitMatrix(energy.lower_triangle())
            return GridLevel(matrix, space.embedding(linear))

        linear_stage = partial(
            _linear_stage, linear, energy, mass, least_potential, steps
        )
        top, (_, levels, coarsest, start) = both(finest_level, linear_stage, space.size)
        matrix = top.matrix
        levels = [top, *levels]
        start = np.array([top.prolong @ vector for vector in start])

    def cycle(load: Array) -> Array:
        x = v_cycle(levels, coarsest, load)
        x *= overcorrection
        return x

    x, value, error, converged = lobpcg(
        matrix.dot, mass.__matmul__, cycle, start, wanted, steps
    )
    return Eigenpair(x, value, "lobpcg", converged, cycle, error)


def _linear_stage(
    space: Space, energy: Form, mass: Form, least_potential: Array, steps: int
) -> tuple[SplitMatrix, list[GridLevel], MatVec, Array]:
    """Solve with linear elements and a lumped mass.

    Returns their matrix, the levels from there down, the solver for the coarsest
    level, and start vectors (wells, size).
    """
    matrix = SplitMatrix(energy.restricted(space).lower_triangle())
    lumped = mass.restricted(space) @ np.ones(space.size)
    levels, coarsest_matrix = coarsened(matrix)
    coarsest = superlu(coarsest_matrix).solve
    cycle = partial(v_cycle, levels, coarsest)
    x, value, *_ = lobpcg(
        matrix.dot, lumped.__mul__, cycle, cycle(lumped)[None], START_ACCURACY, steps
    )
    start = _start_by_well(space, matrix.lower, np.abs(x), least_potential < value)
    return matrix, levels, coarsest, start


def _start_by_well(
    linear: Space, graph: sparse.csr_array, x: Array, allowed: Array
) -> Array:
    """Start vectors (wells, size): the state x, and its part in each lesser well.

    A single vector would stall between tied wells, or stay in the wrong one. A well
    is a connected region where x is large, or of cells that are classically `allowed`:
    their potential is below the energy.
    """
    inside = np.append(x > OCCUPIED * x.max(), False)
    inside[linear.unknowns[:, allowed]] = True
    members = np.flatnonzero(inside[:-1])
    count, labels = connected_components(graph[members][:, members], directed=False)
    if count == 1:
        return x[None]
    masses = np.bincount(labels, x[members] ** 2)
    wells = np.argsort(-masses, kind="stable")[:MAX_WELLS]
    # The small constant gives a vector even to a well in which x vanishes.
    positive = x[members] + 1e-9 * x.max()
    start = np.zeros((len(wells), len(x)))
    start[:, members] = (labels == wells[:, None]) * positive
    start[0] = x
    return start
