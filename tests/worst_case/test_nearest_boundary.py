"""Projection onto Θ, its linearisation and detours in it, against Shapely and balls."""

import numpy as np
import pytest
import shapely

import femprior as fp
from femprior.domains.region import Region
from femprior.worst_case.curve.boundary import Boundary
from femprior.worst_case.tighten.detour import with_detours

OUTER = [(0, 0), (1, 0), (1, 0.5), (0.6, 0.5), (0.6, 1), (0, 1)]
HOLES = [
    [(0.2, 0.2), (0.4, 0.25), (0.25, 0.4)],
    [(0.3, 0.6), (0.300001, 0.6), (0.300001, 0.9), (0.3, 0.9)],
]
SHAPE = shapely.Polygon(OUTER, HOLES)


@pytest.fixture(scope="module")
def boundary():
    return Boundary(Region(fp.polygon(OUTER, HOLES)))


def test_projection_onto_a_polygon_moves_points_by_their_distance(boundary):
    points = np.random.default_rng(0).random((2, 300))
    projected = boundary.project(points)
    distances = shapely.distance(SHAPE, shapely.points(points.T))
    assert shapely.contains_xy(SHAPE, *projected).all()
    assert np.hypot(*(projected - points)) == pytest.approx(distances, abs=1e-8)


def test_projection_onto_a_cylinder_is_radial():
    cylinder = Boundary(Region(fp.ball((1, 2), 5) * fp.interval(0, 1)))
    projected = cylinder.project(np.array([[4.6], [6.8], [3.0]]))
    assert projected.ravel() == pytest.approx([4, 6, 1])


def test_a_point_near_a_corner_is_constrained_by_both_sides(boundary):
    point = np.array([[0.98], [0.45]])
    _, normals, gaps = boundary.half_spaces(point, np.array([0]), radius=0.1)
    assert gaps == pytest.approx([0.02, 0.05])
    assert normals == pytest.approx(np.eye(2))


@pytest.mark.parametrize(
    "ends",
    [[(0.1, 0.3), (0.5, 0.3)], [(0.5, 0.7), (0.9, 0.4)]],
    ids=["hole", "re-entrant corner"],
)
def test_a_polyline_with_detours_lies_inside(boundary, ends):
    nodes = with_detours(boundary, np.transpose(ends))
    assert not SHAPE.covers(shapely.LineString(ends))
    assert SHAPE.buffer(1e-9).covers(shapely.LineString(nodes.T))
    assert nodes[:, [0, -1]] == pytest.approx(np.transpose(ends))


def test_a_polyline_with_no_way_around_a_thin_wall_keeps_its_longer_part(boundary):
    nodes = with_detours(boundary, np.transpose([(0.1, 0.75), (0.4, 0.75)]))
    assert SHAPE.buffer(1e-9).covers(shapely.LineString(nodes.T))
    assert nodes[0, [0, -1]] == pytest.approx([0.1, 0.3], abs=1e-5)
