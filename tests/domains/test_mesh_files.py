"""Files of known measure, as programs write them and as they get broken."""

import re
import sys
from pathlib import Path

import made_meshes as made
import meshio
import numpy as np
import pytest

import femprior as fp
from femprior.domains.reader import files, read

SAMPLES = Path(__file__).parents[2] / "meshes"
FORMATS = [
    *[
        (f"a.{suffix}", {})
        for suffix in (
            "vtu",
            "vtk",
            "xdmf",
            "mesh",
            "meshb",
            "obj",
            "off",
            "stl",
            "ply",
        )
    ],
    *[
        (f"a.{suffix}", {})
        for suffix in (
            "inp",
            "med",
            "exo",
            "vol",
            "xml",
            "msh",
            "bdf",
            "dat",
            "avs",
            "h5m",
        )
    ],
    *[
        (f"a.{suffix}", {"binary": False})
        for suffix in ("vtu", "vtk", "stl", "ply", "msh")
    ],
    *[
        ("a.msh", {"file_format": kind, "binary": binary})
        for kind in ("gmsh", "gmsh22")
        for binary in (False, True)
    ],
]
# Two unit squares, of which the first is in two groups. Tags are sparse and out of
# order, a line is in no group (as with Mesh.SaveAll), and the cell data leave it out.
GMSH = """$MeshFormat\n4.1 0 8\n$EndMeshFormat
$PhysicalNames\n2\n2 5 "left room"\n2 6 "all"\n$EndPhysicalNames
$Entities\n0 1 2 0
1 0 0 0 1 0 0 0 0
1 0 0 0 1 1 0 2 6 5 0\n2 1 0 0 2 1 0 2 6 9 0\n$EndEntities
$Nodes\n1 6 1 60\n2 1 0 6\n60\n2\n3\n4\n5\n1
0 0 0\n1 0 0\n1 1 0\n0 1 0\n2 0 0\n2 1 0\n$EndNodes
$Elements\n3 3 1 9
1 1 1 1\n1 60 2\n2 1 3 1\n9 60 2 3 4\n2 2 3 1\n4 2 5 1 3\n$EndElements
$NodeData\n1\n"east"\n1\n0\n3\n0\n1\n6\n1 2\n2 1\n3 1\n4 0\n5 2\n60 0\n$EndNodeData
$ElementData\n1\n"room"\n1\n0\n3\n0\n1\n2\n4 20\n9 10\n$EndElementData
"""
ABAQUS_PART = """*Part, name={0}
*Node
1, {1}, 0
2, {2}, 0
** a comment inside a table
3, {2}, 1
4, {1}, 1
*Element, type=CPE3
1, 1, 2, 3
*Element, type=dc2d3, elset={0}
2, 1, 3, 4
*End Part
"""


def written(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # meshio's writers
@pytest.mark.filterwarnings("ignore:genfromtxt")  # on an AVS file cut in its heading
@pytest.mark.parametrize(("name", "options"), FORMATS)
def test_each_format_gives_the_square_and_no_cut_of_it_crashes_hangs_or_prints(
    name, options, tmp_path, capfd
):
    path = tmp_path / name
    made.mesh("triangle").write(path, **options)
    capfd.readouterr()
    whole = path.read_bytes()
    assert fp.read_mesh(path).measure == pytest.approx(1)
    assert (
        fp.read_mesh(written(tmp_path, "b é" + path.suffix.upper(), whole)).pieces == 1
    )
    for length in [*np.linspace(0, len(whole) - 1, 12).astype(int), len(whole) - 6]:
        try:
            measure = fp.read_mesh(written(tmp_path, name, whole[:length])).measure
        except fp.InputError as error:
            assert str(error).startswith(str(path))
        else:
            assert measure == pytest.approx(1) or path.suffix in (
                ".obj",
                ".inp",
            )  # these have no count or end
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.replace("\n", "  \n") + "\n\n",
    ],
)
def test_gmsh_groups_and_data_go_by_their_tags(save, tmp_path):
    path = written(tmp_path, "a.msh", save(GMSH))
    domain = fp.read_mesh(path)
    theta = domain.sample(50)
    assert sorted(domain.info()["groups"]) == ["9", "all", "left room"]
    assert domain.data["east"](theta) == pytest.approx(theta[0])
    assert (domain.data["room"](theta) == np.where(theta[0] < 1, 10, 20)).all()
    for group, centre in {"left room": 0.5, 5: 0.5, "all": 1, 9: 1.5}.items():
        assert fp.read_mesh(path, group=group).centroid[0] == pytest.approx(centre)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("kind", ["gmsh", "gmsh22"])
def test_data_come_back_from_what_meshio_writes_as_gmsh(kind, binary, tmp_path):
    mesh = made.mesh("quad", cell_data={"number": [np.arange(4.0)]})
    mesh.point_data["east"] = mesh.points[:, 0]
    mesh.write(tmp_path / "a.msh", kind, binary=binary)
    data, theta = (
        fp.read_mesh(tmp_path / "a.msh").data,
        np.array([[0.2, 0.2, 0.7], [0.2, 0.7, 0.7]]),
    )
    assert data["east"](theta) == pytest.approx(theta[0])
    assert data["number"](theta).tolist() == [0, 1, 3]


def test_the_rooms_of_the_floor_plan_have_their_areas():
    assert fp.read_mesh(
        SAMPLES / "floorplan.msh", group="annex"
    ).measure == pytest.approx(6 * 4)
    assert fp.read_mesh(
        SAMPLES / "floorplan.msh", group="hall"
    ).measure == pytest.approx(12 * 8 - 2 * 0.8**2)


def test_every_abaqus_part_counts_and_a_moved_one_is_refused(tmp_path):
    written(tmp_path, "b.inp", ABAQUS_PART.format("B", 1, 3))
    parts = ABAQUS_PART.format("A", 0, 1) + "*Include, input=b.inp\n"
    assembly = (
        "*Assembly\n*Instance, name=A-1, part=A\n{}*End Instance\n*End Assembly\n"
    )
    assert fp.read_mesh(written(tmp_path, "a.inp", parts)).measure == pytest.approx(3)
    assert fp.read_mesh(tmp_path / "a.inp", group="B").centroid == pytest.approx(
        [5 / 3, 2 / 3]
    )
    assert fp.read_mesh(
        written(tmp_path, "a.inp", parts + assembly.format(""))
    ).measure == pytest.approx(1)
    with pytest.raises(fp.InputError, match="moves"):
        fp.read_mesh(written(tmp_path, "a.inp", parts + assembly.format("5, 0, 0\n")))


def test_every_piece_of_a_vtu_file_counts(tmp_path):
    texts = []
    for k in range(2):
        made.mesh("quad", 1, made.shifted(k, 0), cell_data={"k": [[k]]}).write(
            tmp_path / "a.vtu"
        )
        texts.append((tmp_path / "a.vtu").read_text())
    second = re.search("<Piece.*</Piece>", texts[1], re.DOTALL)[0]
    domain = fp.read_mesh(
        written(tmp_path, "a.vtu", texts[0].replace("</Piece>", "</Piece>" + second))
    )
    assert (domain.measure, domain.pieces) == (pytest.approx(2), 1)
    assert domain.data["k"](np.array([[0.5, 1.5], [0.5, 0.5]])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.obj",
            "v 0 0 0 1 0 0\nv 1 0 0 0 1 0\nv 0 1 0 0 0 1\nvn 0 0 1\nf 1//1 2//1 3//1\n",
        ),
        ("a.off", "OFF 3  1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"),
        (
            "a.mesh",
            "MeshVersionFormatted 1\nDimension 2\n"
            + "Vertices 3\n0 0 0\n1 0 0\n0 1 0\nTriangles 1\n1 2 3 0\n",
        ),
        (
            "a.bdf",
            "GRID,1,,0.,0.,0.\nGRID,2,,1.,0.,0.\nGRID,3,,0.,1.,0.\nCTRIA3,1,1,1,2,3\nENDDATA\n",
        ),
    ],
)
def test_common_dialects_give_their_triangle(name, text, tmp_path):
    assert fp.read_mesh(written(tmp_path, name, text)).measure == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.vtu", " \n", "empty"),
        ("a.msh", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.msh", "3 1 0\n0 0 0\n", "FreeFEM"),
        ("a.mesh", "MFEM mesh v1.0\n", "MFEM"),
        ("a.geo", "Point(1) = {0, 0, 0};", "geometry, not a mesh"),
        ("a.unv", "-1", "not supported"),
        ("a.ply", "ply\nformat ascii 1.0\n", "truncated"),
        ("a.msh", GMSH[: GMSH.index("\n$EndElements")], "truncated"),
        ("a.node", "3 3 0 0\n", "a.ele is missing"),
        ("a.msh", GMSH.replace("\n1 6 1 60\n", "\n1 6 1 9000000000\n"), "limit"),
        (
            "a.vtk",
            "# vtk DataFile Version 3.0\nx\nASCII\n"
            + "DATASET STRUCTURED_POINTS\nDIMENSIONS 999 999 999",
            "limit",
        ),
    ],
)
def test_a_file_that_is_no_mesh_is_refused_with_its_cause(name, text, cause, tmp_path):
    with pytest.raises(fp.InputError, match=cause):
        fp.read_mesh(written(tmp_path, name, text))


def test_paths_that_hold_no_file_are_refused(tmp_path):
    with pytest.raises(fp.InputError, match="does not exist"):
        fp.read_mesh(tmp_path / "a.msh")
    with pytest.raises(fp.InputError, match="not a regular file"):
        fp.read_mesh(tmp_path)


def test_the_limits_are_enforced(monkeypatch):
    monkeypatch.setattr(read, "MAX_CELLS", 47)
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(fp.InputError, match="48 simplices, past the limit of 47"):
        fp.read_mesh(made.mesh("hexahedron"))
    with pytest.raises(fp.InputError, match="bytes, past the limit of 100"):
        fp.read_mesh(SAMPLES / "lshape.msh")


@pytest.mark.parametrize(
    ("name", "module"), [("a.xdmf", "h5py"), ("a.med", "h5py"), ("a.exo", "netCDF4")]
)
def test_a_missing_library_is_met_with_the_name_of_the_extra(
    name, module, tmp_path, monkeypatch
):
    meshio.write(tmp_path / name, made.mesh("triangle"))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(fp.InputError, match=re.escape("femprior[hdf]")):
        fp.read_mesh(tmp_path / name)
