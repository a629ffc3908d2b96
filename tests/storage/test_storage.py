"""Saved results come back whole, damaged ones are refused, and exports are right."""

import io
import os
import zipfile
from contextlib import suppress
from pathlib import Path

import meshio
import numpy as np
import pytest
import skfem
from made_results import KINDS, bubble, on_cube, on_curve, on_disc, on_points
from scipy import special

import femprior as fp
from femprior.storage.atomic import atomic, require_writable
from femprior.storage.table import write_csv

DATA = Path(__file__).parents[1] / "data"


def saved_arrays(result, path):
    result.save(path)
    with np.load(path, allow_pickle=False) as file:
        return dict(file)


def use(result):
    """Everything a user may do with a loaded result, but draw it."""
    repr(result), result.to_dict(), result.mesh
    result.invariant_prior(*result.mode)


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip_keeps_every_number_and_a_second_one_every_byte(kind, tmp_path):
    result = KINDS[kind]()
    result.save(tmp_path / "a.npz")
    loaded = fp.load(tmp_path / "a.npz")
    assert loaded.to_dict() == result.to_dict()
    assert (loaded.names, loaded.terms, repr(loaded)) == (
        result.names,
        result.terms,
        repr(result),
    )
    if (
        result.prior.outline is not None
    ):  # the profiles are polynomials, so their samples are exact
        theta = np.random.default_rng(0).uniform(-0.7, 0.7, (len(result.names), 50))
        for name, profile in result.profiles.items():
            assert loaded.profiles[name](theta) == pytest.approx(
                profile(theta), abs=1e-5 if kind == "disc" else 1e-12
            )
    loaded.save(tmp_path / "b.npz")
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()


def test_loaded_prior_is_the_closed_form(tmp_path):
    on_cube(2).save(tmp_path / "a.NPZ")
    loaded, (x, y) = (
        fp.load(tmp_path / "a.NPZ"),
        np.random.default_rng(1).uniform(-1, 1, (2, 99)),
    )
    assert loaded.prior(x, y) == pytest.approx(bubble(x, y) ** 2)
    assert loaded.invariant_prior(x, y) == pytest.approx(bubble(x, y) ** 2 / (2 + x))


def test_loaded_disc_keeps_its_boundary_its_layer_and_its_mass(tmp_path):
    on_disc().save(tmp_path / "a.npz")
    prior = fp.load(tmp_path / "a.npz").prior
    assert prior.psi(
        np.array([[0.999, 1.001]]) * [[np.cos(0.4)], [np.sin(0.4)]]
    ) == pytest.approx([0.4, 0])
    assert prior.boundary_mass == pytest.approx(0.4) and np.flatnonzero(
        prior.layer
    ) == [0]


def test_missing_foreign_pickled_and_newer_files_are_refused_by_name(tmp_path):
    path = tmp_path / "a.npz"
    arrays = saved_arrays(on_points(), path)
    faults = {
        "'femprior_format' is missing": {"x": np.zeros(3)},
        "Upgrade": arrays | {"femprior_format": 3},
        "pickle": arrays | {"hint": np.array([{}], object)},
        "'bound' holds an impossible": arrays | {"bound": -1.0},
        "'masses/points' has": arrays | {"masses/weights": np.ones(2)},
        "dimension 1": saved_arrays(on_cube(2), path) | {"names": ["x"]},
    }
    for words, content in faults.items():
        np.savez(path, **content)
        with pytest.raises(fp.InputError, match=words):
            fp.load(path)
    for other in (tmp_path, tmp_path / "none.npz"):
        with pytest.raises(fp.InputError, match="no such file"):
            fp.load(other)


def test_bombs_are_refused_before_they_are_unpacked(tmp_path):
    path, header = tmp_path / "a.npz", io.BytesIO()
    np.savez_compressed(path, zeros=np.zeros(2**22))
    with pytest.raises(fp.InputError, match="would unpack"):
        fp.load(path)
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<U0", "fortran_order": False, "shape": (10**12,)}
    )
    for method, words in (
        (zipfile.ZIP_STORED, "claims the shape"),
        (zipfile.ZIP_BZIP2, "compressed"),
    ):
        with zipfile.ZipFile(path, "w", method) as archive:
            archive.writestr("names.npy", header.getvalue())
        with pytest.raises(fp.InputError, match=words):
            fp.load(path)


def test_fuzzed_bytes_are_refused_or_change_no_number(tmp_path):
    path, random, result = tmp_path / "a.npz", np.random.default_rng(2), on_points()
    np.savez_compressed(path, **saved_arrays(result, path))
    original, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    for trial in range(200):
        damaged = original[
            : random.integers(1, len(original)) if trial % 5 == 0 else None
        ].copy()
        damaged[random.integers(len(damaged), size=2)] = random.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            assert fp.load(path).bound == result.bound
        except fp.InputError:
            refused += 1
    assert refused > 150


def mutations(array, random):
    yield from (
        array[None],
        array.ravel()[:0],
        array.ravel()[:-1],
        np.array("text"),
        np.array(-1),
        np.array(10**9),
    )
    if array.dtype.kind in "fi":
        yield from (
            array.astype(complex),
            np.zeros_like(array),
            -array,
            array[..., ::-1] if array.ndim else array + 1,
        )
        for value in (
            (np.nan, np.inf, 1e300) if array.dtype.kind == "f" else (2**31 - 1,)
        ):
            spoiled = array.copy()
            spoiled.flat[random.integers(array.size)] = value
            yield spoiled


@pytest.mark.parametrize(
    "make", [on_disc, lambda: on_curve(2), on_points], ids=["disc", "curve", "points"]
)
def test_fuzzed_arrays_raise_nothing_but_input_error(make, tmp_path):
    path, random = tmp_path / "a.npz", np.random.default_rng(3)
    arrays, loaded = saved_arrays(make(), path), 0
    for name, array in arrays.items():
        options = [{name: spoiled} for spoiled in mutations(array, random)] + [{}]
        for choice in random.choice(len(options), 2, replace=False):
            np.savez(
                path,
                **{key: value for key, value in arrays.items() if key != name},
                **options[choice],
            )
            with suppress(fp.InputError), np.errstate(all="ignore"):
                result = fp.load(path)
                loaded += 1
                use(result)
    assert 0 < loaded < len(arrays)


@pytest.mark.parametrize(("p", "tolerance"), [(1, 1e-3), (2, 1e-3), (3, 1e-2)])
def test_export_is_one_oriented_mesh_whose_linear_interpolant_is_the_closed_form(
    p, tolerance, tmp_path
):
    on_cube(p, halvings=2 * (p == 1)).save(tmp_path / "a.vtu")
    mesh = meshio.read(tmp_path / "a.vtu")
    points, cells, prior = (
        mesh.points[:, :p],
        mesh.cells[0].data,
        mesh.point_data["prior"],
    )
    volumes = (
        np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]) / (1, 2, 6)[p - 1]
    )
    assert volumes.min() > 0 and volumes.sum() == pytest.approx(2**p)
    assert len(np.unique(points.round(9), axis=0)) == len(points)
    assert prior[cells].mean(axis=1) == pytest.approx(
        bubble(*points[cells].mean(axis=1).T) ** 2, abs=tolerance
    )
    assert mesh.point_data["invariant_prior"] == pytest.approx(
        prior / (2 + points[:, 0]), rel=1e-5
    )


def test_export_of_a_disc_follows_the_circle_and_keeps_the_boundary_mass(tmp_path):
    on_disc().save(tmp_path / "a.vtu")
    mesh = meshio.read(tmp_path / "a.vtu")
    triangles = skfem.MeshTri(mesh.points[:, :2].T.copy(), mesh.cells[0].data.T.copy())
    assert np.linalg.norm(
        mesh.points[triangles.boundary_nodes()], axis=1
    ) == pytest.approx(1)
    assert mesh.point_data["boundary_mass"].sum() == pytest.approx(0.4)


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf", ".msh"])
def test_every_export_format_holds_curves_and_masses_and_prints_nothing(
    suffix, tmp_path, capfd
):
    on_curve(5).save(tmp_path / f"curve{suffix}")
    on_points().save(tmp_path / f"points{suffix}")
    assert capfd.readouterr() == ("", "")
    data = meshio.read(tmp_path / f"curve{suffix}").point_data
    assert data["prior"] == pytest.approx(bubble(data["x1"]) ** 2) and data[
        "x5"
    ] == pytest.approx(0.3)
    assert meshio.read(tmp_path / f"points{suffix}").point_data[
        "weight"
    ] == pytest.approx([0.3, 0.4, 0.3])


def test_table_of_a_prior_ascends_and_is_the_closed_form(tmp_path):
    on_cube(1).save(tmp_path / "a.csv")
    table = np.genfromtxt(tmp_path / "a.csv", delimiter=",", names=True)
    assert (np.diff(table["x"]) > 0).all() and table["prior"] == pytest.approx(
        bubble(table["x"]) ** 2
    )


def test_csv_text_is_no_spreadsheet_formula(tmp_path):
    write_csv(
        tmp_path / "a.csv", {"=name": ["-x", "a,b"], "n": [np.float64(-0.1), None]}
    )
    assert (tmp_path / "a.csv").read_text() == "'=name,n\n'-x,-0.1\n\"a,b\",\n"


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.npz"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    require_writable(path)
    assert os.listdir(tmp_path) == ["a.npz"] and path.read_text() == "old"


@pytest.mark.parametrize(
    "name", ["missing/a.npz", "folder.npz", "a" * 300 + ".npz", "a.stl", "a"]
)
def test_unwritable_paths_and_unknown_formats_are_refused(name, tmp_path):
    (tmp_path / "folder.npz").mkdir()
    with pytest.raises(fp.InputError):
        on_points().save(tmp_path / name)
    assert os.listdir(tmp_path) == ["folder.npz"]


def test_a_saved_potential_with_poles_and_a_jump_stays_above_its_known_minimum(
    tmp_path,
):
    def potential(theta):
        return 1 / (1 - theta[0] ** 2) + 50 * (theta[0] > 1 / 3)

    on_cube(1, profiles={"potential": potential}).save(tmp_path / "a.npz")
    x = np.linspace(-1, 1, 9999)[None, 1:-1]
    saved = fp.load(tmp_path / "a.npz").profiles["potential"](x)
    smooth = (abs(x[0]) < 0.9) & (abs(x[0] - 1 / 3) > 0.01)
    assert saved.min() > 1 - 1e-9 and saved[smooth] == pytest.approx(
        potential(x)[smooth], rel=1e-6
    )
    assert saved[:50] == pytest.approx(potential(x)[:50], rel=0.02)  # beside the pole


def test_a_file_of_format_2_still_proves_the_bound_of_the_diameter():
    """From tighten for x on the unit disc with F = 1. Never write this file again."""
    result = fp.load(DATA / "format2.npz")
    problem = fp.Problem(fp.ball((0, 0), 1), 1, target="x")
    assert fp.verify(problem, result) == pytest.approx(result.bound, rel=1e-5)
    # With no data, the best flux along a diameter gives the square of the radius.
    assert 0.3 < result.bound < fp.verify(problem.replace(n=0), result) <= 1


def test_damaged_fields_and_paths_are_refused(tmp_path):
    path = tmp_path / "a.npz"
    arrays = dict(np.load(DATA / "format2.npz"))
    faults = {
        "no kind of field": {"field/kind": "other"},
        "above the limit": {"field/order": 99},
        "'field/values' has": {"targets": ["x", "y"]},
        "'field/values' holds": {"field/values": arrays["field/values"] * np.nan},
        "'path/first' has": {"path/first": arrays["path/first"][:1]},
        "no length": {"path/step": 0 * arrays["path/step"]},
    }
    for words, changes in faults.items():
        np.savez(path, **arrays | changes)
        with pytest.raises(fp.InputError, match=words):
            fp.load(path)


def test_a_file_of_format_1_still_holds_the_bessel_state_of_the_disc():
    """From solve on the unit disc around (1, 2) with F = 0. Never rewrite this file."""
    result, root = (
        fp.load(DATA / "format1.npz"),
        special.jn_zeros(0, 1)[0],
    )
    assert 1 - 1e-4 < result.bound * root**2 <= 1 and result.names == ("a", "b")
    radius, angle = np.random.default_rng(4).uniform(0, [[1], [2 * np.pi]], (2, 200))
    exact = special.j0(root * radius) ** 2 / (np.pi * special.j1(root) ** 2)
    assert result.prior(
        1 + radius * np.cos(angle), 2 + radius * np.sin(angle)
    ) == pytest.approx(exact, abs=5e-3)
