"""The ground state on meshes too large to factor: LOBPCG, preconditioned by multigrid."""

from functools import partial

import numpy as np
from pyamg import amg_core, ruge_stuben_solver
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from femprior.arrays import Array
from femprior.fem.assembly import Form
from femprior.fem.eigen import State
from femprior.fem.factor import superlu
from femprior.fem.lobpcg import Operator, lobpcg
from femprior.fem.space import Space

COARSEST = 3000  # unknowns at which the multigrid hierarchy ends with a factorisation
START_TOL = 1e-4  # the linear-element state is only a start
OCCUPIED = 0.02  # below this share of its peak, a state is taken to be between two wells
MAX_WELLS = 8  # followed at once


def v_cycle(a: sparse.csr_array, prolong: sparse.csr_array, seen: Operator, coarse: Operator) -> Operator:
    """An approximate inverse of a: a Gauss-Seidel sweep on either side of a coarse correction.

    `seen(x)` is prolongᵀ a x, the product as the coarse level sees it.
    """
    restrict = prolong.T

    def cycle(load: Array) -> Array:
        x = np.zeros_like(load)
        amg_core.gauss_seidel(a.indptr, a.indices, a.data, x, load, len(x) - 1, -1, -1)
        x += prolong @ coarse(restrict @ load - seen(x))
        amg_core.gauss_seidel(a.indptr, a.indices, a.data, x, load, 0, len(x), 1)
        return x

    return cycle


def algebraic_multigrid(matrix: sparse.csr_array) -> Operator:
    """A V-cycle on pyamg's Ruge-Stüben hierarchy."""
    strength = "classical", {"theta": 0.25, "norm": "min"}
    *levels, coarsest = ruge_stuben_solver(
        matrix, strength, interpolation="direct", max_coarse=COARSEST
    ).levels
    cycle = superlu(coarsest.A).solve
    for level in reversed(levels):
        cycle = v_cycle(level.A, level.P, partial(_restricted, level.R, level.A), cycle)
    return cycle


def _restricted(restrict: sparse.csr_array, a: sparse.csr_array, x: Array) -> Array:
    return restrict @ (a @ x)


def multilevel(energy: Form, mass: Form, lows: Array, tol: float, steps: int) -> State:
    """Start from the state of linear elements. `lows` is the least potential of each cell."""
    space = energy.space
    linear, matrix = Space(space.mesh, 1), energy.matrix()
    prolong = space.embedding(linear)
    seen = prolong.T.tocsr() @ matrix
    coarse, coarse_mass = seen @ prolong, mass.lowered(linear)
    cycle = algebraic_multigrid(coarse)
    x, value, *_ = lobpcg(
        coarse.dot, coarse_mass.__matmul__, cycle, np.ones((1, linear.size)), START_TOL, steps
    )
    start = np.array([prolong @ vector for vector in _by_well(linear, coarse, np.abs(x), lows < value)])
    cycle = v_cycle(matrix, prolong, seen.dot, cycle)
    x, value, error, converged = lobpcg(matrix.dot, mass.__matmul__, cycle, start, tol, steps)
    return State(x, value, "lobpcg", converged, cycle, error=error)


def _by_well(linear: Space, graph: sparse.csr_array, x: Array, allowed: Array) -> Array:
    """Start vectors (wells, size): a single one would stall between tied wells, or stay in the wrong one.

    A well is a connected region where the state x is large, or whose cells are `allowed` at its energy.
    """
    inside = np.append(x > OCCUPIED * x.max(), False)
    inside[linear.unknowns[:, allowed]] = True
    members = np.flatnonzero(inside[:-1])
    count, labels = connected_components(graph[members][:, members], connection="strong")
    if count == 1:
        return x[None]
    wells = np.argsort(-np.bincount(labels, x[members] ** 2), kind="stable")[:MAX_WELLS]
    start = np.zeros((len(wells), len(x)))
    start[:, members] = (labels == wells[:, None]) * (x[members] + 1e-9 * x.max())
    start[0] = x
    return start
