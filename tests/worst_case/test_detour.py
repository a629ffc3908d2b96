"""Detours of polylines in Θ, against Shapely."""

import numpy as np
import pytest
import shapely

import femprior as fp
from femprior.domains.region import Region
from femprior.worst_case.tighten.detour import with_detours

OUTER = [(0, 0), (1, 0), (1, 0.5), (0.6, 0.5), (0.6, 1), (0, 1)]
HOLES = [
    [(0.2, 0.2), (0.4, 0.25), (0.25, 0.4)],
    [(0.3, 0.6), (0.300001, 0.6), (0.300001, 0.9), (0.3, 0.9)],
]
SHAPE = shapely.Polygon(OUTER, HOLES)


@pytest.fixture(scope="module")
def region():
    return Region(fp.polygon(OUTER, HOLES))


@pytest.mark.parametrize(
    "ends",
    [[(0.1, 0.3), (0.5, 0.3)], [(0.5, 0.7), (0.9, 0.4)]],
    ids=["hole", "re-entrant corner"],
)
def test_a_polyline_with_detours_lies_inside(region, ends):
    nodes = with_detours(region, np.transpose(ends))
    assert not SHAPE.covers(shapely.LineString(ends))
    assert SHAPE.buffer(1e-9).covers(shapely.LineString(nodes.T))
    assert nodes[:, [0, -1]] == pytest.approx(np.transpose(ends))


def test_a_polyline_with_no_way_around_a_wall_keeps_its_longer_part(region):
    line = [(0.1, 0.75), (0.29, 0.75), (0.31, 0.75), (0.4, 0.75)]
    nodes = with_detours(region, np.transpose(line))
    assert nodes[0] == pytest.approx([0.1, 0.29])
