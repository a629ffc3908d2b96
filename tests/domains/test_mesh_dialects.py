"""Cards and options that change the geometry are followed, or refused by name."""

import struct
import subprocess
import sys

import h5py
import made_meshes as made
import meshio
import netCDF4
import pytest

import femprior as fp

# The nodes of two unit squares side by side, then the midpoints of the first one's
# sides and of its diagonal.
NODES = [(0, 0), (1, 0), (1, 1), (0, 1), (2, 0), (2, 1)]
NODES += [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5), (0.5, 0.5)]
GRIDS = "".join(f"GRID,{k},,{x:.1f},{y:.1f},0.\n" for k, (x, y) in enumerate(NODES, 1))
SQUARE = "CQUAD4,1,1,1,2,3,4\n"
ABAQUS = "*Node\n1,0,0\n2,1,0\n3,1,1\n4,0,1\n*Element, type=CPS4\n1,1,2,3,4\n"
SU2 = "NDIME= 2\nNELEM= 1\n5 0 1 2\nNPOIN= 3\n0 0\n1 0\n0 1\n"
ZONE = "ZONE N=3, E=1, F=FEPOINT, ET=TRIANGLE\n0 0\n1 0\n0 1\n1 2 3\n"
FLUENT = "(2 2)\n(10 (1 1 2 1 2)(\n0 0\n1 0\n))\n(13 (3 1 1 2 2)(\n1 2 1 0\n))\n"


def bulk(cards):
    return f"SOL 101\nCEND\nBEGIN BULK\n{GRIDS}{cards}ENDDATA\n"


def fixed(cards, width=8):
    """Cards with commas, in fields of fixed width."""
    rows = [line.split(",") for line in cards.splitlines()]
    return "".join(
        name.ljust(8) + "".join(field.rjust(width) for field in fields) + "\n"
        for name, *fields in rows
    )


def measure(folder, files):
    """The measure of the first of these files."""
    for name, text in files.items():
        (folder / name).write_text(text)
    return fp.read_mesh(folder / next(iter(files))).measure


@pytest.mark.parametrize("layout", [str, fixed, str.lower])
@pytest.mark.parametrize(
    ("cards", "area"),
    [
        ("CQUAD4,1,1,1,2,3,4,0.,0.\n", 1),
        ("CQUAD4,1,1,1,2,3,4,5,,+A\n+A,,1,.1,.1,.1,.1\nCTRIA3,2,1,2,5,6,30.\n", 1.5),
        ("CTRIA6,1,1,1,2,3,7,8,11\n,45.,0.\n", 0.5),
        ("CQUAD8,1,1,1,2,3,4,7,8\n,9,10,.1,.1,.1,.1,0.\n", 1),
        ("CORD2R,1\nCELAS1,2,1,1,1,2,1\nCONM2,3,1,,1.\n" + SQUARE, 1),
        ("GRID,20,0,1.,2.,0.\nCTRIA3,1,1,1,2,20\n", 1),
    ],
)
def test_nastran_fields_that_are_no_geometry_are_skipped(cards, area, layout, tmp_path):
    assert measure(tmp_path, {"a.bdf": bulk(layout(cards))}) == pytest.approx(area)


def test_nastran_tabs_and_comments_lose_no_cell(tmp_path):
    cards = SQUARE + "CQUAD4\t2\t1\t2\t5\t6\t3 $ the second, on the right\n"
    assert measure(tmp_path, {"a.bdf": bulk(cards)}) == pytest.approx(2)


def test_included_files_count_at_any_depth(tmp_path):
    nastran = {
        "a.bdf": bulk(SQUARE + "INCLUDE 'b.\n  blk'\n"),
        "b.blk": "include c.blk\n",
        "c.blk": "CQUAD4,2,1,2,5,6,3",
    }
    assert measure(tmp_path, nastran) == pytest.approx(2)
    abaqus = {"a.inp": "*Include, input=b\n", "b": "*INCLUDE,\n INPUT=c", "c": ABAQUS}
    assert measure(tmp_path, abaqus) == pytest.approx(1)


def test_abaqus_parts_go_by_their_whole_names_in_any_case(tmp_path):
    wide = ABAQUS.replace("2,1,0\n3,1,1", "2,3,0\n3,3,1")
    text = (
        f'*Part, name="My 1"\n{ABAQUS}*End Part\n*Part, name="My 2"\n{wide}*End Part\n'
        '*Assembly\n*Instance, name=I,\n part="MY 2"\n*End Instance\n*End Assembly\n'
    )
    assert measure(tmp_path, {"a.inp": text}) == pytest.approx(3)


def test_an_avs_file_may_be_called_inp(tmp_path):
    text = "# UCD\n3 1 0 0 0\n1 0 0 0\n2 1 0 0\n3 0 1 0\n1 0 tri 1 2 3\n"
    assert measure(tmp_path, {"a.inp": text}) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.bdf", bulk(SQUARE + "GRID,20,7,1.,90.,0.\n"), "coordinate system 7"),
        ("a.bdf", bulk(SQUARE + fixed("GRID,20,7,1.,90.,0.")), "coordinate system 7"),
        ("a.bdf", bulk(SQUARE + fixed("GRID*,20,7,1.,9.\n*,0.", 16)), "system 7"),
        ("a.bdf", bulk(SQUARE + "GRDSET,,7\n"), "coordinate system 7"),
        ("a.bdf", bulk(SQUARE + fixed("CQUAD4*,2,1,2,5\n*,6,3", 16)), r"CQUAD4\*"),
        ("a.bdf", bulk(SQUARE + "CPLSTN4,2,1,2,5,6,3\n"), "CPLSTN4"),
        ("a.bdf", bulk(SQUARE + "=,*1,=,*1,*3,*3,*-1\n"), "card '='"),
        ("a.bdf", bulk(SQUARE + "BEGIN SUPER=1\n"), "BEGIN"),
        ("a.bdf", bulk(SQUARE + "INCLUDE 'gone.blk'\n"), "gone.blk is missing"),
        ("a.bdf", bulk(SQUARE + "INCLUDE 'a.bdf'\n"), "include each other"),
        ("a.inp", ABAQUS.replace("*Node", "*Node, system=C"), "system=C"),
        ("a.inp", ABAQUS.replace("*Node", "*Node, nset=A,\n SYSTEM=S"), "SYSTEM=S"),
        ("a.inp", ABAQUS + "*Element, type=CPS4, input=more\n", "input="),
        ("a.inp", " * System\n5,0,0\n" + ABAQUS, r"\*System"),
        ("a.inp", ABAQUS + "*Imperfection\n1,0.1,0\n", "Imperfection"),
        ("a.inp", "/PREP7\nN,1,0,0\n", r"lacks the \*ELEMENT"),
        ("a.su2", "NZONE= 2\n" + 2 * SU2, "several zones"),
        ("a.dat", 'VARIABLES = "X", "Y"\n' + 2 * ZONE, "several zones"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nsurf 0 1 0 1\n", "free-form"),
        ("a.xdmf", '<Xdmf><Topology BaseOffset="1"/></Xdmf>', "BaseOffset"),
        ("a.msh", "$MeshFormat\n" + 2 * "$Elements\n$EndElements\n", "several"),
        ("a.msh", FLUENT, "Fluent"),
        ("a.mdpa", "Begin Nodes\n", "Kratos"),
        ("a.cgns", "HDF", "CGNS"),
    ],
)
def test_geometry_that_cannot_be_read_is_refused_by_name(name, text, cause, tmp_path):
    with pytest.raises(fp.InputError, match=cause):
        measure(tmp_path, {name: text})


@pytest.mark.parametrize("name", ["TET4", "TETRA4", "tetra", "TET"])
def test_exodus_tetrahedra_go_by_any_of_their_names(name, tmp_path):
    corners = [(0.0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    meshio.Mesh(corners, [("tetra", [(0, 1, 2, 3)])]).write(tmp_path / "a.exo")
    with netCDF4.Dataset(tmp_path / "a.exo", "r+") as file:
        file["connect1"].elem_type = name
    assert fp.read_mesh(tmp_path / "a.exo").measure == pytest.approx(1 / 6)


def test_med_in_cylindrical_coordinates_is_refused(tmp_path):
    made.mesh("triangle").write(tmp_path / "a.med")
    with h5py.File(tmp_path / "a.med", "r+") as file:
        file["ENS_MAA/mesh"].attrs["REP"] = 1
    with pytest.raises(fp.InputError, match="cylindrical"):
        fp.read_mesh(tmp_path / "a.med")


def test_binary_medit_does_not_lose_its_curved_cells(tmp_path):
    # Version 2 in the plane: three vertices, a triangle, and one of order 2.
    content = struct.pack("8i", 1, 2, 3, 0, 2, 4, 0, 3)
    content += b"".join(struct.pack("=ddi", *node, 0) for node in NODES[:3])
    content += struct.pack("7i", 6, 0, 1, 1, 2, 3, 0)
    content += struct.pack("11i", 24, 0, 1, 1, 2, 3, 1, 2, 3, 0, 54)
    (tmp_path / "a.meshb").write_bytes(content)
    with pytest.raises(fp.InputError, match="TrianglesP2"):
        fp.read_mesh(tmp_path / "a.meshb")


def test_reading_leaves_the_tables_of_meshio_alone(tmp_path):
    (tmp_path / "a.inp").write_text(ABAQUS)
    script = """
import sys, meshio
def tables():
    modules = [each for name, each in sys.modules.items() if name.startswith("meshio.")]
    return {
        (module.__name__, name): dict(value)
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, dict) and not name.startswith("__")
    }
before = tables()
import femprior
femprior.read_mesh(sys.argv[1])
assert before and tables() == before
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.inp"], check=True)
