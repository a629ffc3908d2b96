"""Groups, and data tabulated on a mesh. The oracle is the tabulated function."""

import made_meshes as made
import meshio
import numpy as np
import pytest
import skfem

import femprior as fp
from femprior.domains.refine import refine


def linear(x):
    return 1 + x[0] + 2 * x[-1]


def twisted_dome(x):
    return made.dome(np.vstack([x[:-1], x[-1] * (1 + x[:-1].prod(axis=0) / 4)]))


def tabulated(kind, function, move=None):
    mesh = made.mesh(kind, move=move)
    mesh.point_data["f"] = function(mesh.points.T[: made.cube(kind, 1)[0].shape[1]])
    return mesh


@pytest.mark.parametrize("kind", made.LINEAR + made.QUADRATIC)
def test_linear_point_data_are_exact_on_any_cell_with_or_without_roots(kind):
    domain = fp.read_mesh(tabulated(kind, linear, twisted_dome))
    mesh, p = refine(domain.mesh), domain.dimension
    theta = mesh.at(np.full((p, 2), [0.1, 0.3])).reshape(p, -1)
    assert domain.data["f"](theta, mesh.roots.repeat(2)) == pytest.approx(
        linear(theta), abs=1e-11
    )
    assert domain.data["f"](theta) == pytest.approx(linear(theta), abs=1e-11)
    assert np.isnan(domain.data["f"](np.full((p, 1), -1.0))).all()


@pytest.mark.parametrize("kind", ["line3", *made.QUADRATIC])
def test_quadratic_cells_carry_quadratic_data(kind):
    domain = fp.read_mesh(tabulated(kind, lambda x: linear(x) ** 2))
    theta = domain.sample(200)
    assert domain.mesh.warp is None
    assert domain.data["f"](theta) == pytest.approx(linear(theta) ** 2, abs=1e-11)


def test_data_that_are_never_negative_stay_so_between_nodes():
    domain = fp.read_mesh(tabulated("triangle6", lambda x: x[0] ** 6))
    assert domain.data["f"](domain.sample(500)).min() == 0


def test_data_follow_cells_through_merging_dropping_splitting_and_a_product():
    mesh = made.side_by_side(
        made.mesh("line"),
        made.mesh("quad"),
        made.mesh("triangle", move=made.shifted(1, 0)),
    )
    mesh.cells.append(meshio.CellBlock("quad", mesh.cells[1].data[:1]))
    mesh.cell_data["left edge"] = [
        mesh.points[block.data, 0].min(axis=1) for block in mesh.cells
    ]
    mesh.point_data["jump"] = np.repeat([7.0, 1.0, 5.0], [3, 9, 9])
    domain = fp.read_mesh(mesh) * fp.interval(0, 1)
    fine = refine(domain.mesh)
    theta = fine.at(np.full((3, 1), 0.25))[:, :, 0]
    for roots in (None, fine.roots):
        assert (
            domain.data["left_edge"](theta, roots) == np.floor(2 * theta[0]) / 2
        ).all()
        assert domain.data["jump"](theta, roots) == pytest.approx(
            np.where(theta[0] < 1, 1, 5)
        )


def test_a_tabulated_matrix_gives_the_bound_of_its_formula():
    mesh = made.mesh("quad")
    x, y, zero = mesh.points.T
    padded = np.transpose(
        [2 + x, y, zero, y, 3 + zero, zero, zero, zero, zero]
    )  # as VTK stores a tensor
    mesh.point_data.update(Fxx=2 + x, Fxy=y, F=padded, row=np.c_[2 + x, y, 3 + zero])
    mesh.cell_data["Fyy"] = [np.full(4, 3)]
    exact = fp.solve(
        fp.Problem(fp.box((0, 1), (0, 1)), "[[2 + x, y], [y, 3]]", n=50)
    ).bound
    for fisher in ("[[Fxx, Fxy], [Fxy, Fyy]]", "F", "[[row_0, row_1], [row_1, row_2]]"):
        assert fp.solve(fp.Problem(mesh, fisher, n=50)).bound == pytest.approx(
            exact, rel=1e-4
        )


def test_a_jump_in_cell_data_gives_the_exact_energy_of_a_step():
    problem = fp.Problem(made.mesh("line", 3, cell_data={"F": [[0, 1, 1]]}), "F", n=400)
    assert -1e-10 < fp.solve(problem, tol=1e-8).energy / 199.910898264 - 1 < 1e-8


def test_a_name_shared_by_point_and_cell_data_must_be_qualified():
    mesh = made.mesh("line", point_data={"F": [1, 1, 1]}, cell_data={"F": [[2, 2]]})
    assert fp.Problem(mesh, "F_point + F_cell").fisher(0.3) == pytest.approx(3)
    with pytest.raises(fp.InputError, match="F_point or F_cell"):
        fp.Problem(mesh, "F")


@pytest.mark.parametrize(
    ("marks", "group"),
    [
        ({"cell_sets": {"left": [[0, 1]]}}, "left"),
        ({"cell_data": {"medit:ref": [[7, 7, 8, 8]]}}, 7),
        (
            {
                "cell_data": {"gmsh:physical": [[7, 7, 8, 8]]},
                "field_data": {"left": np.array([7, 2])},
            },
            "left",
        ),
        (
            {
                "cell_data": {"gmsh:physical": [[7, 7, 8, 8]]},
                "field_data": {"left": np.array([7, 2])},
            },
            "7",
        ),
    ],
)
def test_a_group_is_chosen_by_name_or_number(marks, group):
    assert fp.read_mesh(made.mesh("quad", **marks), group=group).bounds.tolist() == [
        [0, 0],
        [0.5, 1],
    ]
    with pytest.raises(fp.InputError, match=r"no group 'right'\. Choose one of"):
        fp.read_mesh(made.mesh("quad", **marks), group="right")


def test_scikit_fem_subdomains_are_groups():
    mesh = skfem.MeshTri().refined(2).with_subdomains({"low": lambda x: x[1] < 0.25})
    assert fp.read_mesh(mesh, group="low").measure == pytest.approx(0.25)
