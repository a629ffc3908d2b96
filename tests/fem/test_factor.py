"""The multifrontal factorisation, against LAPACK on the whole matrix."""

import numpy as np
import pytest
from known_states import rough_cube

from femprior import arrays
from femprior.fem.assembly import mass
from femprior.fem.factor import Factor
from femprior.fem.form import Form
from femprior.fem.space import Space
from femprior.numerics import multifrontal
from femprior.numerics.matrices import Indefinite


@pytest.mark.parametrize("seed", range(8))
def test_fronts_solve_as_numpy_does_on_scattered_cells(seed, monkeypatch):
    """Some groups are then empty or disconnected, and some cells have no unknown."""
    random = np.random.default_rng(seed)
    dimension = 2 + seed % 2
    monkeypatch.setattr(multifrontal, "LEAF_ROWS", [5, 100, 300, 10**6][seed // 2])
    monkeypatch.setattr(arrays, "CACHE_ENTRIES", 500)
    mesh = rough_cube(dimension, 15 - 4 * dimension, seed).mesh
    space = Space(mesh.part(random.random(mesh.size) < 0.8), 2 + seed % 3)
    roots = random.normal(
        size=(space.mesh.size, space.element.size, 2 * space.element.size)
    )
    blocks = roots @ roots.mT
    load = random.normal(size=space.size)
    solved = multifrontal.MultifrontalCholesky(
        space.mesh.corners().sum(axis=2),
        space.mesh.topology.neighbours(),
        blocks.__getitem__,
        space.unknowns.T,
        space.size,
    ).solve(load)
    assert solved == pytest.approx(
        np.linalg.solve(Form(space, blocks).dense(), load), abs=1e-12
    )


def test_an_indefinite_matrix_is_noticed_if_asked_and_else_solved_as_numpy_does():
    space = Space(rough_cube(3, 3).mesh, 4)
    blocks = mass(space).dense_blocks()
    blocks[:, range(4), range(4)] -= 1
    with pytest.raises(Indefinite):
        Factor(space, blocks, check=True)
    load = np.ones(space.size)
    assert Factor(space, blocks)(load) == pytest.approx(
        np.linalg.solve(Form(space, blocks).dense(), load)
    )
