"""The adaptive loop ends, and the quasi-interpolant is what it should be."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from known_states import rough_cube

from femprior.fem.adapt import adapt
from femprior.fem.element import quadrature
from femprior.fem.estimate import Estimate
from femprior.fem.projection import quasi_interpolant
from femprior.fem.space import Space


@dataclass
class Creeping:
    """A discretisation that grows by a factor and one entry at each step."""

    entries: int
    factor: int = 1
    order = 1
    mesh = SimpleNamespace(size=1)

    def improved(self, solution):
        return Creeping(self.factor * self.entries + 1, self.factor)


def test_many_steps_below_the_size_limit_still_run_out_of_work():
    sizes = []

    def solve(discretisation):
        sizes.append(discretisation.entries)
        estimate = Estimate(np.array([2.0]), np.ones(1))
        return SimpleNamespace(estimate=estimate, score=-abs(sizes[-1] - 901))

    best = adapt(Creeping(900), solve, limit=1000)
    assert sum(sizes) <= 3 * 1000
    assert best.score == 0


@pytest.mark.parametrize(
    ("first", "gain", "solves"), [(1000, 1.4, 3), (10, 2, 4), (1e6, 10, 4)]
)
def test_costly_refinement_goes_on_only_if_it_is_fast_or_may_near_the_tolerance(
    first, gain, solves
):
    errors = []

    def solve(discretisation):
        errors.append(first / gain ** len(errors))
        return SimpleNamespace(estimate=Estimate(np.array(errors[-1:]), 1), score=0)

    adapt(Creeping(1000, factor=8), solve, limit=10**6)
    assert len(errors) == solves


def test_the_quasi_interpolant_reproduces_polynomials_and_joins_jumps():
    space = Space(rough_cube(2, 3).mesh, 3)
    x, y = space.mesh.chart(space.element.nodes)[0]

    def f(samples):
        x, y = samples.theta
        return np.array([x**3 - x * y, x > 0.4])

    cubic, step = quasi_interpolant(space, quadrature(2, 6), f)
    assert np.allclose(cubic, x**3 - x * y, rtol=0, atol=1e-12)
    shared = np.empty(space.dofs.max() + 1)
    shared[space.dofs] = step
    assert np.array_equal(shared[space.dofs], step)
