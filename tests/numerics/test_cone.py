"""The cone programs, against plane geometry, linear programming and weak duality."""

import numpy as np
import pytest
from scipy.optimize import linprog

from femprior.numerics.cone import minimise_largest_norm, minimise_sum_of_norms


class DenseMap:
    """A `LinearMap` from a dense array (points, r, size), with one point to a cell."""

    def __init__(self, matrices):
        self.matrices = matrices
        self.shape = len(matrices), 1, matrices.shape[1]

    def __matmul__(self, x):
        return (self.matrices @ x)[:, None]

    def adjoint(self, z):
        return np.einsum("mrs,mrk->sk", self.matrices, z[:, 0])

    def gram(self, weights):
        return np.einsum("m,mrs,mrt->st", weights[:, 0], self.matrices, self.matrices)

    def least_squares(self, load, weights=None):
        weights = np.ones(self.shape[:2]) if weights is None else weights
        return np.linalg.solve(self.gram(weights), load)

    def factorised(self, weights, factors, vectors):
        along = (self.matrices.mT @ vectors[:, 0]).reshape(len(weights), -1)
        matrix = np.kron(self.gram(weights), np.eye(vectors.shape[-1]))
        matrix += along.T @ (factors * along)
        return lambda load: np.linalg.solve(matrix, load)


def norms(z):
    return np.sqrt((z**2).sum(axis=(1, 2, 3)))


def test_the_least_sum_of_distances_in_a_convex_quadrilateral_is_on_its_diagonals():
    """The unknowns are (x, y, 1). The diagonals cross at (1, 1)."""
    corners = np.array([[0.0, 0.0], [2.0, 0.0], [5.0, 5.0], [-2.0, 4.0]])
    A = DenseMap(np.array([np.c_[np.eye(2), -corner] for corner in corners]))
    x = minimise_sum_of_norms(A, np.array([[0.0], [0.0], [1.0]]), np.ones(1), 1e-10)
    assert x[:, 0] == pytest.approx([1, 1, 1], abs=1e-4)
    assert norms(A @ x).sum() == pytest.approx(9 * np.sqrt(2), rel=1e-9)


def test_the_smallest_circle_around_an_obtuse_triangle_stands_on_its_longest_side():
    """The centre's two coordinates are k = 2 functions, which the norm couples."""
    points = np.array([[-1.0, 2.0], [5.0, 10.0], [1.0, 7.0], [2.0, 5.0]])
    A = DenseMap(np.ones((4, 1, 1)))
    offset = -points[:, None, None]
    x, dual_weights = minimise_largest_norm(A, offset, 1e-10)
    assert x[0] == pytest.approx([2, 6], abs=1e-4)
    assert norms(offset + A @ x).max() == pytest.approx(5, rel=1e-9)
    assert dual_weights[:, 0] == pytest.approx([0.5, 0.5, 0, 0], abs=1e-4)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_least_sum_of_absolute_values_is_that_of_a_linear_program(scale):
    """By duality it is the largest s with Aᵀy = s · load and all |y| ≤ 1."""
    random = np.random.default_rng(0)
    matrix = random.normal(size=(40, 6))
    load = random.normal(size=(6, 1))
    program = linprog(
        np.append(np.zeros(40), -1),
        A_eq=np.c_[matrix.T, -load],
        b_eq=np.zeros(6),
        bounds=[(-1, 1)] * 40 + [(None, None)],
    )
    x = minimise_sum_of_norms(DenseMap(matrix[:, None]), scale * load, np.ones(1), 1e-8)
    assert np.vdot(scale * load, x) == pytest.approx(1, rel=1e-12)
    assert scale * np.abs(matrix @ x).sum() == pytest.approx(-program.fun, rel=1e-7)


def test_the_best_uniform_approximation_of_a_power_leaves_chebyshevs_polynomial():
    """x⁶ is 2⁻⁵ from the quintics, and the grid holds the extrema of T₆."""
    grid = np.cos(np.linspace(0, np.pi, 61))
    A = DenseMap(np.vander(grid, 6)[:, None])
    offset = grid.reshape(-1, 1, 1, 1) ** 6
    x, _ = minimise_largest_norm(A, offset, 1e-9)
    assert norms(offset + A @ x).max() == pytest.approx(2**-5, rel=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_the_dual_weights_prove_the_largest_norm_by_weighted_least_squares(seed):
    """For weights that sum to 1, the least weighted mean square is a lower bound."""
    random = np.random.default_rng(seed)
    matrices = random.normal(size=(30, 3, 5))
    offset = random.normal(size=(30, 1, 3, 2))
    A = DenseMap(matrices)
    x, dual_weights = minimise_largest_norm(A, offset, 1e-7)
    assert dual_weights.min() >= 0
    assert dual_weights.sum() == pytest.approx(1)
    roots = np.sqrt(dual_weights)[:, :, None]
    squares = np.linalg.lstsq(
        (roots * matrices).reshape(-1, 5), (roots * offset[:, 0]).reshape(-1, 2)
    )[1]
    assert norms(offset + A @ x).max() == pytest.approx(np.sqrt(squares.sum()), 1e-6)
