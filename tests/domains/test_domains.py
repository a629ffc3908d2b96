"""Shapes, products, point location and the plain-array form of a mesh."""

from pathlib import Path

import cloudpickle
import made_meshes as made
import numpy as np
import pytest
import shapely
import skfem

import femprior as fp
from femprior.domains.grid import Grid
from femprior.domains.locate import locate
from femprior.domains.refine import Edges, refine
from femprior.domains.simplex import barycentric
from femprior.fem.element import quadrature
from femprior.storage.container import Folder
from femprior.storage.meshes import pack_mesh, unpack_mesh

SAMPLES = Path(__file__).parents[2] / "meshes"
L_SHAPE = [(-1, -1), (0, -1), (0, 0), (1, 0), (1, 1), (-1, 1)]
FRAME = ([(0, 0), (4, 0), (4, 3), (0, 3)], [[(1, 1), (2, 1), (2, 2), (1, 2)]])
DOMAINS = {  # with the closed form of each measure
    "interval": (lambda: fp.interval(2, 5), 3),
    "box": (lambda: fp.box((0, 90), (1, 2), (-1e-9, 1e-9)), 180e-9),
    "disc": (lambda: fp.ball((5, -1), 2), 4 * np.pi),
    "ball": (lambda: fp.ball((0, 0, 1), 3), 36 * np.pi),
    "cylinder": (lambda: fp.ball((0, 0), 1) * fp.interval(0, 2), 2 * np.pi),
    "frame": (lambda: fp.polygon(*FRAME), 11),
    "frame × interval": (lambda: fp.polygon(*FRAME) * fp.box(clock=(0, 2)), 22),
    "dome": (lambda: fp.read_mesh(made.mesh("quad9", move=made.dome)), 7 / 6),
    "dome × interval": (
        lambda: (
            fp.read_mesh(made.mesh("triangle6", move=made.dome)) * fp.interval(0, 6)
        ),
        7,
    ),
}


@pytest.fixture(params=DOMAINS)
def case(request):
    build, measure = DOMAINS[request.param]
    return build(), measure


def test_mesh_and_domain_both_have_the_closed_form_measure_and_the_same_moments(case):
    domain, measure = case
    mesh = refine(domain.mesh)
    points, weights = quadrature(domain.dimension, 20)
    theta = mesh.at(points).reshape(domain.dimension, -1)
    weights = (mesh.chart(points)[2].T * weights).ravel()
    assert domain.measure == pytest.approx(measure, rel=1e-13)
    assert weights.sum() == pytest.approx(measure, rel=1e-6)
    spread = np.sqrt(np.diag(domain.covariance))
    assert (
        np.abs((np.average(theta, 1, weights) - domain.centroid) / spread).max() < 1e-6
    )
    covariance = np.cov(theta, aweights=weights, bias=True)
    assert (
        np.abs((covariance - domain.covariance) / np.outer(spread, spread)).max() < 1e-5
    )
    assert domain.contains(theta[:, ::97]).all()
    assert domain.contains(mesh.vertices).all()


def test_locate_inverts_the_map_of_each_cell(case):
    domain, _ = case
    mesh, theta = refine(domain.mesh), domain.sample(500)
    cells, reference = locate(mesh, theta)
    assert cells.min() >= 0
    flat = np.einsum("amk,km->am", mesh.corners(cells), barycentric(reference))
    assert (
        np.abs(
            (mesh.place(flat, mesh.roots[cells]) - theta) / mesh.scale[:, None]
        ).max()
        < 1e-13
    )


def test_the_share_of_the_bounding_box_inside_is_the_measure(case):
    domain, measure = case
    around = fp.box(*domain.bounds.T)
    theta = around.sample(20_000)
    inside = domain.contains(theta)
    assert inside.mean() == pytest.approx(measure / around.measure, abs=5e-3)
    assert ((locate(domain.mesh, theta)[0] >= 0) == inside).all()
    assert not domain.contains(
        np.tile([np.nan, np.inf, 1e300], (domain.dimension, 1))
    ).any()
    assert domain.contains(np.empty((domain.dimension, 0))).shape == (0,)


def test_a_mesh_is_the_same_after_arrays_and_a_domain_after_pickling(case):
    domain, _ = case
    mesh, points = refine(domain.mesh), np.full((domain.dimension, 1), 0.2)
    assert (unpack_mesh(Folder(pack_mesh(mesh))).at(points) == mesh.at(points)).all()
    assert (
        cloudpickle.loads(cloudpickle.dumps(domain)).sample(9) == domain.sample(9)
    ).all()


@pytest.mark.parametrize("name", ["cylinder", "dome × interval"])
def test_every_damage_to_a_saved_mesh_is_an_input_error(name):
    arrays = pack_mesh(DOMAINS[name][0]().mesh)
    for key in arrays.keys() - {"ball", "base"}:
        sound = arrays[key]
        for damaged in (
            np.array("text"),
            sound[None],
            sound * np.nan,
            sound - (1e200 if key == "origin" else np.int64(2**40)),
            np.ravel(sound)[:0],
        ):
            with pytest.raises(fp.InputError, match=f"'{key}'"):
                unpack_mesh(Folder(arrays | {key: damaged}))
        with pytest.raises(fp.InputError, match=f"'{key}'"):
            unpack_mesh(
                Folder({name: value for name, value in arrays.items() if name != key})
            )


@pytest.mark.parametrize("p", [1, 2, 3])
def test_each_centroid_of_a_steeply_graded_mesh_lies_in_its_own_cell(p):
    mesh = fp.box(*[(0, 1)] * p).mesh
    for _ in range(10):
        mesh = Edges(mesh).grade((mesh.points == 1).all(axis=0), 0.1)[0]
    centroids = mesh.at(np.full((p, 1), 1 / (p + 1)))[:, :, 0]
    assert (locate(mesh, centroids)[0] == np.arange(mesh.size)).all()


@pytest.mark.parametrize("p", [2, 3])
def test_points_of_the_sphere_are_located_and_points_just_outside_are_not(p):
    theta = np.random.default_rng(p).normal(size=(p, 20_000))
    theta /= np.linalg.norm(theta, axis=0)
    mesh = fp.ball([0] * p, 1).mesh
    assert (locate(mesh, theta)[0] >= 0).all()
    assert (locate(mesh, (1 + 1e-13) * theta)[0] < 0).all()


def test_the_disc_reaches_the_first_zero_of_bessels_function_from_above():
    result = fp.solve(
        fp.Problem(fp.ball((3, 4), 1), fisher=0, direction="gradient"), tol=1e-7
    )
    assert -1e-13 < result.energy / (4 * 5.783185962946783) - 1 < 1e-7


def test_a_cylinders_eigenvalue_is_the_sum_of_its_factors():
    result = fp.solve(
        fp.Problem(DOMAINS["cylinder"][0](), fisher=0, direction="gradient")
    )
    assert 0 < result.energy / (4 * 5.783185962946783 + np.pi**2) - 1 < 1e-4


def test_many_parameters_need_no_mesh():
    domain = fp.ball((0, 0), 1) * fp.box(*[(0, 2)] * 30) * fp.box(gain=(1, 2))
    theta = domain.sample(2000)
    assert domain.names == (None,) * 32 + ("gain",)
    assert domain.measure == pytest.approx(np.pi * 2**30)
    assert domain.contains(theta).all()
    assert np.abs(np.cov(theta) - domain.covariance).max() < 0.1
    with pytest.raises(fp.InputError, match="33 parameters"):
        _ = domain.mesh


def test_samples_reach_a_tiny_piece():
    speck = made.mesh("triangle", move=lambda x: 2 + 1e-4 * x)
    domain = fp.read_mesh(made.side_by_side(made.mesh("triangle"), speck))
    assert domain.pieces == 2
    assert (domain.sample(20)[0] > 2).sum() == 1


@pytest.mark.parametrize(
    "outline",
    [L_SHAPE, L_SHAPE[::-1], [*L_SHAPE, L_SHAPE[0]], np.repeat(L_SHAPE, 2, 0)],
)
def test_any_way_of_writing_the_l_shape_gives_the_published_eigenvalue(outline):
    result = fp.solve(fp.Problem(fp.polygon(outline), fisher=0, direction="gradient"))
    assert 0 < result.energy / (4 * 9.639723844021941) - 1 < 1e-4


@pytest.mark.parametrize("seed", range(8))
def test_random_polygons_cover_what_shapely_says_with_a_conforming_mesh(seed):
    rng = np.random.default_rng(seed)
    angles = 2 * np.pi * (np.arange(30) + rng.uniform(0, 0.9, 30)) / 30
    outline = rng.uniform(0.6, 2, (30, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    holes = [0.2 * outline[::-3]]
    domain, region = fp.polygon(outline, holes), shapely.Polygon(outline, holes)
    theta, topology = rng.uniform(-2, 2, (2, 2000)), domain.mesh.topology
    sides = domain.mesh.vertices[:, topology.facets[:, topology.boundary_facets()]]
    assert domain.measure == pytest.approx(region.area, rel=1e-12)
    assert np.hypot(*(sides[:, 0] - sides[:, 1])).sum() == pytest.approx(
        region.length, rel=1e-12
    )
    assert (domain.contains(theta) == shapely.contains_xy(region, *theta)).all()
    assert domain.mesh.size < 400


@pytest.mark.parametrize(
    ("outline", "holes"),
    [
        (FRAME[0], [[(1, 0), (2, 1), (1, 2)]]),  # a hole that touches a side
        (FRAME[0], [[(0, 0), (2, 1), (1, 2)]]),  # and one that shares a corner
        (FRAME[0], [[(1, 1e-10), (3, 1e-10), (2, 1)]]),  # a very thin channel
        ([(0, 0), (1, 1), (1, 1 + 1e-7)], []),  # a needle
        ([*np.outer(np.linspace(0, 1, 50), [0.7, 0.3]), (0, 1)], []),  # in one line
    ],
)
def test_nearly_degenerate_polygons_keep_their_area_in_few_cells(outline, holes):
    domain = fp.polygon(outline, holes)
    assert domain.measure == pytest.approx(
        shapely.Polygon(outline, holes).area, rel=1e-8
    )
    assert domain.mesh.flat_volumes().min() > 0
    assert domain.mesh.size < 3000


def test_a_regular_polygon_gets_no_angle_under_20_degrees():
    corners = fp.polygon(
        shapely.Point(0, 0).buffer(1, quad_segs=25).exterior.coords
    ).mesh.corners()
    a, b, c = np.sort(np.hypot(*(corners - np.roll(corners, 1, axis=2)))).T
    assert (
        np.degrees(np.arccos((b**2 + c**2 - a**2) / (2 * b * c))).min() > 19.99
    )  # the law of cosines


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fp.interval(1, 1), "empty"),
        (lambda: fp.interval(0, np.inf), "finite"),
        (lambda: fp.interval("0", "1"), "real"),
        (lambda: fp.interval(1e15, 1e15 + 1), "offset"),
        (lambda: fp.interval(0, 1e200), "units"),
        (lambda: fp.box(), "at least one"),
        (lambda: fp.box(0, 1), "one pair each"),
        (lambda: fp.box(gain=(2, 1)), "gain runs from 2.0 to 1.0"),
        (lambda: fp.box(a=(0, 1)) * fp.box(a=(0, 1)), "named 'a'"),
        (lambda: fp.interval(0, 1) * fp.ball((0, 0), 1), "box last"),
        (lambda: fp.ball((0, 0), -1), "positive"),
        (lambda: fp.ball([[0, 0]], 1), "each parameter"),
        (lambda: fp.polygon([(0, 0), (1, 0), (0, 0)]), "2 distinct"),
        (lambda: fp.polygon([(0, 0), (1, 1), (2, 2)]), "not valid"),
        (
            lambda: fp.polygon([(0, 0), (4, 2), (4, 0), (0, 2)]),
            r"self-intersection at \(2, 1\)",
        ),
        (lambda: fp.polygon(L_SHAPE, [[(5, 5), (6, 5), (6, 6)]]), "hole lies outside"),
        (lambda: fp.polygon(FRAME[0], FRAME[1][0]), "holes as a list"),
        (lambda: fp.polygon(np.eye(3)), "pairs"),
        (lambda: fp.Problem((0, 1), fisher=1), "not a domain"),
    ],
)
def test_bad_shapes_are_refused_with_their_cause(build, message):
    with pytest.raises(fp.InputError, match=message):
        build()


@pytest.mark.parametrize(
    ("name", "measure", "error"),
    [
        ("interval", 2, 0),
        ("lshape", 3, 0),
        ("floorplan", 118.72, 0),
        ("step", 3, 0),
        ("disc", np.pi, 1e-4),
    ],
)
def test_the_samples_have_the_measures_of_their_shapes(name, measure, error):
    assert fp.read_mesh(SAMPLES / f"{name}.msh").measure == pytest.approx(
        measure, rel=error + 1e-12
    )


@pytest.mark.parametrize("p", [1, 2, 3])
def test_the_grid_finds_the_first_box_that_a_search_of_all_boxes_finds(p):
    rng = np.random.default_rng(p)
    low = rng.normal(size=(p, 200)) ** 3
    high = low + rng.uniform(size=(p, 200)) ** 3
    points = np.hstack([rng.normal(size=(p, 2000)) ** 3, low, high])
    inside = (low[:, None] <= points[..., None]) & (points[..., None] <= high[:, None])
    passing = inside.all(axis=0) & (np.arange(200) % 3 > 0)
    found = Grid(low, high).search(points, lambda _, boxes: boxes % 3 > 0)
    assert (found == np.where(passing.any(axis=1), passing.argmax(axis=1), -1)).all()


def test_projection_finds_the_point_that_shapely_finds():
    outline = [(0, 0), (4, 0), (4, 4), (3, 4), (2, 1), (0, 4)]
    hole = [(3, 1), (3.5, 1), (3.5, 2)]
    domain = fp.polygon(outline, [hole]) * fp.circle(0, 1)
    theta = np.random.default_rng(0).uniform(-1, 5, (3, 300))
    moved = domain.project(theta)
    assert domain.contains(moved).all()
    distances = shapely.Polygon(outline, [hole]).distance(shapely.points(theta[:2].T))
    assert np.linalg.norm((moved - theta)[:2], axis=0) == pytest.approx(distances)
    assert moved[2] == pytest.approx(theta[2] % 1)

    base = domain.factors[0]
    points, normals = base.nearest_boundary(theta[:2])
    outward = (normals * (theta[:2] - points)).sum(axis=0)
    assert ((outward > 0) == (distances > 0)).mean() > 0.95  # all but at corners


def test_projected_points_lie_in_the_domain_and_beat_its_samples(case):
    domain = case[0]
    low, high = domain.bounds[:, :, None]
    shares = np.random.default_rng(0).uniform(-0.5, 1.5, (domain.dimension, 200))
    theta = low + (high - low) * shares
    moved = domain.project(theta, 1e-9)
    assert domain.contains(moved).all()
    distances = np.linalg.norm((moved - theta) / (high - low), axis=0)
    offsets = (domain.sample(500)[:, None] - theta[..., None]) / (high - low)[..., None]
    assert (distances <= np.linalg.norm(offsets, axis=0).min(axis=1) + 1e-3).all()


@pytest.mark.parametrize("p", [2, 3])
def test_the_faster_topology_is_that_of_scikit_fem(p):
    mesh = refine(fp.box(*[(0, 1)] * p).mesh, [0, 3])
    own = mesh.topology
    plain = (skfem.MeshTri, skfem.MeshTet)[p - 2](mesh.points, mesh.cells)
    for name in ["facets", "t2f", "f2t"] + ["edges", "t2e"] * (p == 3):
        assert np.array_equal(getattr(own, name), getattr(plain, name)), name
    assert np.array_equal(own.boundary_facets(), plain.boundary_facets())
