"""The interpolant and its peak, against a polynomial whose maximum is known."""

import numpy as np
import pytest
from known_states import rough_cube

from femprior.fem.cellwise import interpolate


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_peak_of_a_paraboloid_is_its_vertex(dimension, seed):
    vertex = np.random.default_rng(seed).uniform(0.1, 0.9, dimension)

    def paraboloid(theta, roots):
        return ((theta.T - vertex) ** 2).sum(axis=1) - 4

    f = interpolate(rough_cube(dimension, 3, seed).mesh, 2, paraboloid)
    assert f.peak() == pytest.approx(vertex, abs=1e-6)
