"""Refinement keeps a mesh conforming, its cells fat, and every cell inside its root."""

from collections import Counter
from itertools import combinations
from math import factorial

import numpy as np
import pytest
from known_states import rough_cube

from femprior.domains.refine import Edges, refine


def volumes(mesh):
    corners = mesh.vertices[:, mesh.cells]
    return np.abs(np.linalg.det((corners[:, 1:] - corners[:, :1]).T)) / factorial(
        mesh.dimension
    )


def assert_tiles_the_unit_cube(mesh, root):
    """Inner facets have two cells, outer ones have one, and cells fill their root."""
    facets = Counter(
        facet for cell in mesh.cells.T for facet in combinations(cell, mesh.dimension)
    )
    for facet, count in facets.items():
        corners = mesh.vertices[:, facet]
        on_face = (np.abs(corners - np.round(corners[:, :1])) < 1e-14).all(axis=1).any()
        assert count == (1 if on_face else 2)
    assert (np.diff(mesh.cells, axis=0) > 0).all() and volumes(mesh).min() > 0
    assert np.bincount(mesh.roots, volumes(mesh)) == pytest.approx(
        volumes(root), rel=1e-12
    )


@pytest.mark.parametrize("seed", range(9))
def test_random_halving_grading_and_cutting_stay_conforming(seed):
    random = np.random.default_rng(seed)
    mesh = root = rough_cube(1 + seed % 3, 2, seed).mesh
    for _ in range(2):
        mesh = refine(mesh, random.choice(mesh.size, 2, replace=False))
        mesh = Edges(mesh).grade(
            np.arange(mesh.points.shape[1]) == random.integers(3), 0.2
        )[0]
        edges = Edges(mesh)
        chosen = np.flatnonzero(random.random(len(edges.lengths)) < 0.2)
        mesh = edges.cut(chosen, random.uniform(0.1, 0.9, len(chosen)))[0]
        assert_tiles_the_unit_cube(mesh, root)


@pytest.mark.parametrize("dimension", [2, 3])
def test_refining_toward_a_point_shrinks_cells_and_keeps_them_fat(dimension):
    def fatness(mesh):
        edges = Edges(mesh)
        diameters = (edges.lengths * mesh.scale[0])[edges.of_cell].max(axis=0)
        return (volumes(mesh) / diameters**dimension).min()

    mesh = root = rough_cube(dimension, 2).mesh
    for _ in range(10):
        mesh = refine(mesh, np.flatnonzero((mesh.cells == 0).any(axis=0)))
    assert volumes(mesh).min() < 1.5 ** (-10 * dimension) * volumes(root).min()
    assert fatness(mesh) > fatness(root) / 8
    assert_tiles_the_unit_cube(mesh, root)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_a_cut_within_rounding_of_a_vertex_leaves_no_flat_cell(dimension):
    root = rough_cube(dimension, 2).mesh
    edges = Edges(root)
    chosen = np.arange(len(edges.lengths))
    mesh, parents = edges.cut(chosen, np.where(chosen % 2, 0.5, 1e-20))
    assert mesh.size > root.size and np.isfinite(mesh.affine[0]).all()
    assert np.bincount(parents, volumes(mesh)) == pytest.approx(
        volumes(root), rel=1e-12
    )
