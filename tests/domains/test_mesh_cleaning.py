"""From any cells to a checked simplex mesh, against closed forms and invariance."""

import made_meshes as made
import meshio
import numpy as np
import pytest
import skfem

import femprior as fp
from femprior.domains.refine import refine


def eigenvalue(domain, **options):
    return (
        fp.solve(fp.Problem(domain, fisher=0, direction="gradient"), **options).energy
        / 4
    )


def plane(points, *cells):
    return meshio.Mesh(np.array(points, float), [("polygon", [cell]) for cell in cells])


def renumbered(mesh, rng):
    """The same cells, with nodes and cells shuffled, and each turned or mirrored."""
    order, cells = rng.permutation(len(mesh.points)), []
    for block in mesh.cells:
        nodes = order.argsort()[rng.permutation(block.data)]
        if block.type in ("line", "triangle", "tetra"):
            nodes = rng.permuted(nodes, axis=1)
        elif block.type == "quad":
            nodes = np.array(
                [np.roll(row[:: rng.choice([-1, 1])], rng.integers(4)) for row in nodes]
            )
        elif block.type in ("wedge", "hexahedron"):
            nodes[::2] = np.roll(nodes[::2], nodes.shape[1] // 2, axis=1)
        cells.append((block.type, nodes))
    return meshio.Mesh(mesh.points[order], cells)


def jiggle(seed, size):
    """Move the inner nodes of the cube at random."""
    rng = np.random.default_rng(seed)
    return lambda x: (
        x + rng.uniform(-size, size, x.shape) * ((x > 0) & (x < 1)).all(axis=0)
    )


@pytest.mark.parametrize("kind", [*made.LINEAR, "line3", *made.QUADRATIC])
def test_every_kind_of_cell_fills_the_cube_with_straight_simplices(kind):
    domain = fp.read_mesh(renumbered(made.mesh(kind), np.random.default_rng(1)))
    assert domain.measure == pytest.approx(1, rel=1e-13)
    assert domain.mesh.warp is None
    assert 0 < eigenvalue(domain, tol=1e-3) / (domain.dimension * np.pi**2) - 1 < 1e-3


@pytest.mark.parametrize("kind", made.QUADRATIC)
def test_curved_cells_follow_a_paraboloid_exactly_in_any_node_order(kind):
    mesh, rng = made.mesh(kind, move=made.dome), np.random.default_rng(2)
    corners = len(made.CUBE_CUTS[kind.rstrip("0123456789")][0])
    mesh.cells[0].data[:, corners:] = rng.permutation(
        mesh.cells[0].data[:, corners:], axis=1
    )
    domain = fp.read_mesh(mesh)
    p = domain.dimension
    theta = rng.uniform(-0.1, 1.6, (p, 3000))
    assert domain.measure == pytest.approx(1 + (p - 1) / 6, rel=1e-12)
    assert (domain.contains(theta) == made.under_dome(theta)).all()
    gaps = (
        made.dome(np.vstack([(x := refine(domain.mesh).vertices)[:-1], 1 + 0 * x[0]]))
        - x
    )[-1]
    assert gaps.min() > -1e-13
    assert (gaps < 1e-13).sum() > 3 ** (
        p - 1
    )  # the new vertices on top lie on the paraboloid


def test_only_the_cells_at_a_bent_side_are_curved_and_the_box_holds_their_bulge():
    mesh = made.mesh("triangle6")
    mesh.points[(mesh.points == (0.25, 1, 0)).all(axis=1), 1] = 1.125
    domain = fp.read_mesh(mesh)
    assert domain.mesh.curved.sum() == 1
    assert domain.measure == pytest.approx(
        1 + 2 / 3 * 0.5 * 0.125
    )  # Archimedes' segment of a parabola
    assert domain.bounds[1] == pytest.approx([1, 1.125])


@pytest.mark.parametrize("kind", ["hexahedron", "pyramid"])
def test_twisted_faces_on_the_boundary_are_saddles(kind):
    domain = fp.read_mesh(
        made.mesh(kind, move=lambda x: [x[0], x[1], x[2] * (1 + x[0] * x[1])])
    )
    x, y, z = theta = np.random.default_rng(3).uniform(0, [[1], [1], [2]], (3, 3000))
    assert domain.measure == pytest.approx(1.25, rel=1e-12)
    assert (domain.contains(theta) == (z <= 1 + x * y)).all()
    assert not domain.mesh.curved.all()


@pytest.mark.parametrize("seed", range(4))
def test_badly_distorted_hexahedra_inside_a_cube_stay_straight(seed):
    domain = fp.read_mesh(made.mesh("hexahedron", 5, jiggle(seed, 0.055)))
    assert domain.measure == pytest.approx(1, rel=1e-13)
    assert domain.mesh.warp is None


def test_mixed_solids_share_their_faces():
    kinds = ["hexahedron", "pyramid", "wedge"]
    bar = made.side_by_side(
        *(made.mesh(kind, move=made.shifted(k, 0, 0)) for k, kind in enumerate(kinds))
    )
    assert 0 < eigenvalue(bar, tol=1e-3) / (np.pi**2 * (2 + 1 / 9)) - 1 < 1e-3


def test_collapsed_cells_are_the_simpler_cells_they_stand_for():
    points, wedges = made.cube("wedge")
    assert (
        fp.read_mesh(
            meshio.Mesh(points, [("hexahedron", wedges[:, [0, 1, 2, 2, 3, 4, 5, 5]])])
        ).mesh.size
        == 48
    )
    points, triangles = made.cube("triangle")
    assert (
        fp.read_mesh(
            meshio.Mesh(points, [("quad", triangles[:, [0, 1, 2, 2]])])
        ).mesh.size
        == 8
    )


@pytest.mark.parametrize("turn", range(4))
def test_concave_cells_keep_their_area(turn):
    dart = [(0, 0), (2, 1), (0, 2), (1.5, 1)]
    horseshoe = [
        (0, 0),
        (1.5, 0),
        (3, 0),
        (3, 3),
        (2, 3),
        (2, 1),
        (1, 1),
        (1, 3),
        (0, 3),
    ]
    rotation = np.linalg.matrix_power([[0, 1], [-1, 0]], turn)
    assert fp.read_mesh(plane(dart @ rotation, range(4))).measure == pytest.approx(0.5)
    assert fp.read_mesh(plane(horseshoe @ rotation, range(9))).measure == pytest.approx(
        7
    )


@pytest.mark.parametrize(
    ("mesh", "measure"),
    [
        (skfem.MeshLine(), 1),
        (skfem.MeshQuad().refined(1), 1),
        (skfem.MeshHex().refined(1), 1),
        (skfem.MeshTri() * skfem.MeshLine(), 1),
        (skfem.MeshHex2(), 1),
        (
            skfem.MeshTri2.init_circle(0),
            2 + 4 * (2 / 3) * (2**0.5 - 1),
        ),  # a square and four parabolic segments
    ],
)
def test_scikit_fem_meshes_keep_their_measure(mesh, measure):
    assert fp.read_mesh(mesh).measure == pytest.approx(measure)


def test_a_clean_mesh_keeps_its_numbering():
    source = renumbered(made.mesh("triangle", 3), np.random.default_rng(4))
    mesh = fp.read_mesh(source).mesh
    assert mesh.vertices == pytest.approx(source.points.T[:2], abs=1e-15)
    assert (mesh.cells == np.sort(source.cells[0].data).T).all()


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-7])
def test_a_doubled_seam_is_closed_unless_it_is_a_slit(gap):
    pair = made.side_by_side(
        made.mesh("quad"), made.mesh("triangle", move=made.shifted(1 + gap, 0))
    )
    closed, apart = fp.read_mesh(pair), fp.read_mesh(pair, merge=False)
    assert "Merged 3 coincident nodes" in closed.info()["notes"][0]
    assert (closed.pieces, apart.pieces) == (1, 2)
    assert eigenvalue(closed) == pytest.approx(1.25 * np.pi**2, rel=1e-4)
    assert eigenvalue(apart) == pytest.approx(2 * np.pi**2, rel=1e-4)


def test_a_soup_with_repeats_and_strays_is_the_plain_square():
    points, cells = made.cube("triangle")
    soup = np.vstack([points[cells].reshape(-1, 2), (np.nan, 9)])
    soup += np.random.default_rng(5).uniform(-1e-9, 1e-9, soup.shape)
    triangles = np.arange(24).reshape(8, 3)
    blocks = [
        ("triangle", triangles),
        ("line", [[0, 1]]),
        ("triangle", triangles[:2, ::-1]),
    ]
    info = fp.read_mesh(meshio.Mesh(soup, blocks)).info()
    assert (info["cells"], info["pieces"], info["measure"]) == (8, 1, pytest.approx(1))
    assert [note.split()[1] for note in info["notes"]] == ["15", "2", "1", "1"]


def test_constant_axes_are_dropped_and_narrow_ones_kept():
    domain = fp.read_mesh(
        made.mesh("quad", move=lambda x: [1e9 * x[0], 2.5 + 1e-15 * x[0], x[1]])
    )
    assert domain.bounds == pytest.approx(np.array([[0, 0], [1e9, 1]]))
    assert "x and z became x and y" in domain.info()["notes"][0]


def test_a_sharp_notch_and_a_shared_corner_are_no_faults():
    notch = plane(
        [(0, 0), (1, 0.005), (-1, 1), (-1, -1), (1, -0.005)],
        (0, 1, 2),
        (0, 2, 3),
        (0, 3, 4),
    )
    assert fp.read_mesh(notch).measure == pytest.approx(2.005)
    assert (
        fp.read_mesh(
            made.side_by_side(
                made.mesh("quad"), made.mesh("quad", move=made.shifted(1, 1))
            )
        ).pieces
        == 2
    )


def moved_node(kind, node, to):
    mesh = made.mesh(kind)
    mesh.points[(mesh.points == node).all(axis=1)] = to
    return mesh


def beside(kind, side, *offset):
    return made.side_by_side(
        made.mesh(kind), made.mesh(kind, side, made.shifted(*offset))
    )


def torn():
    """Two quadratic triangles that give their common side different middles."""
    points, cells = made.cube("triangle6", 1)
    cells[1, 3] = len(points)
    return meshio.Mesh(np.vstack([points, (0.45, 0.55)]), [("triangle6", cells)])


FAULTS = [
    (moved_node("triangle", (0.5, 0.5, 0), (1.2, 0.3, 0)), "folded"),
    (moved_node("tetra", (0.5, 0.5, 0.5), (1.2, 0.3, 0.4)), "folded"),
    (moved_node("line", (0.5, 0, 0), (1.2, 0, 0)), "folded"),
    (moved_node("triangle6", (0.25, 0, 0), (0.25, 0.4, 0)), "folded over itself"),
    (moved_node("triangle", (0.5, 0.5, 0), (0.25, 0, 0)), "zero area"),
    (moved_node("triangle", (0.5, 0.5, 0), (np.inf, 0, 0)), "Node 4 has a non-finite"),
    (moved_node("triangle", (0.5, 0.5, 0), (0.5, 0.5, 0.1)), "not flat"),
    (made.mesh("triangle", move=lambda x: [x[0], x[1], x[0]]), "tilted plane"),
    (made.mesh("line", move=lambda x: [x[0], x[0] ** 2]), "only lines"),
    (made.mesh("tetra", move=lambda x: x * [[1], [1], [0]]), "zero volume"),
    (beside("line", 2, 0.7), "overlap"),
    (beside("quad", 2, 0.9, 0.9), "overlap"),
    (beside("tetra", 1, 0.3, 0.4, 0.9), "overlap"),
    (
        made.side_by_side(
            made.mesh("quad", 40), made.mesh("quad", 1, lambda x: 0.503 + x / 999)
        ),
        "overlap",
    ),
    (beside("triangle", 4, 1, 0), "hanging nodes"),
    (beside("hexahedron", 3, 1, 0, 0), "hanging nodes"),
    (beside("quad", 2, 1.0001, 0), "tiny gap"),
    (
        made.side_by_side(
            made.mesh("tetra"),
            made.mesh("tetra", move=lambda x: [1 + x[0], 1 - x[1], x[2]]),
        ),
        "conform",
    ),
    (
        plane(
            [(0, 0), (1, 0), (0, 1), (1, 1), (0, -1)], (0, 1, 2), (0, 1, 3), (0, 1, 4)
        ),
        "non-manifold",
    ),
    (plane([(0, 0), (1, 0), (0, 1), (2, 1)], range(4)), "self-crossing"),
    (
        meshio.Mesh(
            made.cube("hexahedron")[0],
            [("hexahedron", np.sort(made.cube("hexahedron")[1]))],
        ),
        "self-cross",
    ),
    (
        meshio.Mesh(
            np.float32(made.cube("triangle", 4)[0] + (5e5, 5e6)),
            made.mesh("triangle", 4).cells,
        ),
        "float32",
    ),
    (torn(), "disagree"),
    (plane(np.eye(3, 2), (1, 2, 3)), "out of range"),
    (plane(np.eye(3, 2), (0, 1, -1)), "out of range"),
    (plane(np.eye(3, 2), (0, 1, 1.5)), "whole node numbers"),
    (meshio.Mesh(np.eye(3), [("vertex", [[0]])]), "no cells"),
    (meshio.Mesh(np.eye(4, 2), [("tetra", [[0, 1, 2, 3]])]), "points of shape"),
]


@pytest.mark.parametrize(("mesh", "cause"), FAULTS, ids=[cause for _, cause in FAULTS])
def test_a_mesh_that_is_no_domain_is_refused_with_its_fault(mesh, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.read_mesh(mesh)


def test_a_thin_gap_can_be_meant_but_hanging_nodes_cannot():
    assert fp.read_mesh(beside("quad", 2, 1.0001, 0), merge=False).pieces == 2
    with pytest.raises(fp.InputError, match="hanging"):
        fp.read_mesh(beside("quad", 4, 1, 0), merge=False)


def moved_problem(mesh, p, offset, scale):
    """One problem, written in the coordinates θ = offset + scale · x."""
    padded = meshio.Mesh(offset + scale * mesh.points[:, :p], mesh.cells)

    def unit(theta):
        return (np.array(theta) - offset[:, None]) / scale[:, None]

    def fisher(*theta):
        return (1 + ((unit(theta) - 0.3) ** 2).sum(axis=0)) * np.diag(scale**-2.0)[
            :, :, None
        ]

    def direction(*theta):
        return np.diag(scale)[:, :, None] * (1 + unit(theta)[0] / 2)

    targets = [lambda *theta, axis=axis: unit(theta)[axis] for axis in range(p)]
    return fp.Problem(padded, fisher, n=30, target=targets, direction=direction)


@pytest.mark.parametrize(
    "kind", ["line", "triangle", "quad", "triangle6", "tetra", "hexahedron"]
)
def test_renumbering_reorienting_translating_and_rescaling_leave_the_bound(kind):
    mesh = made.mesh(kind, 3, made.dome if kind == "triangle6" else jiggle(6, 0.05))
    p = made.cube(kind, 1)[0].shape[1]
    tol = 1e-5 if p < 3 else 2e-3
    plain = fp.solve(moved_problem(mesh, p, np.zeros(p), np.ones(p)), tol=tol).bound
    for seed in range(3 if p < 3 else 1):
        rng = np.random.default_rng(seed)
        scale = rng.choice([-1, 1], p) * 10 ** rng.uniform(-9, 9, p)
        problem = moved_problem(
            renumbered(mesh, rng), p, scale * rng.uniform(-1e5, 1e5, p), scale
        )
        assert fp.solve(problem, tol=tol).bound == pytest.approx(plain, rel=tol)
