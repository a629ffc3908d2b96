"""Cards and options that change the geometry are followed, or refused by name."""

import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import made_meshes as made
import made_results
import meshio
import netCDF4
import numpy as np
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
POINTS = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
NETGEN = f"""mesh3d\ndimension\n2\n# surfnr\nfacedescriptors\n1\n1 0 0 1 1
surfaceelementsuv\n1\n 2 1 0 0 4 1 2 3 4 0 0 1 0 1 1 0 1\n
edgesegmentsgi3\n1\n  1 2 -1 -1 0 1 0\n\npoints\n4\n{POINTS}
edgedescriptors\n1\n1 2 0 1e-3 default\n\nface_transparencies\n1\n  1 1.0\n\nendmesh
"""
GRID = """# vtk DataFile Version 5.1\nvtk output\nASCII\nDATASET STRUCTURED_POINTS
DIMENSIONS 3 3 1\nSPACING 0.5 0.5 1\nORIGIN 2 0 0
"""
PLY = f"""ply\nformat ascii 1.0\nelement vertex 4
property float x\nproperty float y\nproperty float z
element face 1\nproperty list uchar int vertex_index\nend_header\n{POINTS}4 0 1 2 3
"""
SU2_SQUARE = "NDIME = 2\nNPOIN = 4\n0 0\n1 0\n1 1\n0 1\nNELEM = 2\n5 0 1 2\n5 0 2 3\n"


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


def test_an_abaqus_set_is_the_union_of_all_its_definitions(tmp_path):
    nodes = "".join(f"{2 * k + 1},{k},0\n{2 * k + 2},{k},1\n" for k in range(6))
    cells = [
        f"{k + 1},{2 * k + 1},{2 * k + 3},{2 * k + 4},{2 * k + 2}\n" for k in range(5)
    ]
    (tmp_path / "a.inp").write_text(
        f"*Node\n{nodes}*Element, type=CPS4\n{''.join(cells[1:])}"
        f"*Element, elset=A, type=CPS4\n{cells[0]}"
        "*Elset, elset=A\n2\n*Elset, elset=A, generate\n3, 4\n"
    )
    assert fp.read_mesh(tmp_path / "a.inp", group="A").measure == pytest.approx(4)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.vol", NETGEN),
        ("a.vtk", GRID),
        ("a.ply", PLY),
        (
            "a.off",
            f"OFF\n4 2 0\n{POINTS}# faces\n3 0 1 2 255 0 0\n3 0 2 3 .5 .5 .5 1\n",
        ),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1 2 \\\n 3 4\n"),
        ("a.su2", SU2_SQUARE + "NMARK= 0\nNPERIODIC= 1\nPERIODIC_INDEX= 0\n0 0 0\n"),
        ("a.inp", ABAQUS.replace("1,0,0\n2,1,0\n", "1,0,0,\n2,1,0, \n")),
        ("a.bdf", bulk(fixed("GRID,20,,1.D0,1.+0,0.") + "CQUAD4,1,1,1,2,20,4\n")),
        ("a.bdf", bulk(fixed("GRID,20,,,1.") + "CQUAD4,1,1,1,2,3,20\n")),
        ("a.bdf", bulk("GRID,20,,1.\nCQUAD4,1,1,1,20,3,4\n")),
    ],
)
def test_the_unit_square_as_other_programs_write_it(name, text, tmp_path):
    assert measure(tmp_path, {name: text}) == pytest.approx(1)


def test_dolfin_s_facet_markers_do_not_get_in_the_way_of_its_cell_data(tmp_path):
    made.mesh("triangle", 1).write(tmp_path / "a.xml")
    (tmp_path / "a_k.xml").write_text(
        '<dolfin><mesh_function type="uint" dim="2" size="2"><entity index="0" '
        'value="3"/><entity index="1" value="4"/></mesh_function></dolfin>'
    )
    (tmp_path / "a_facets.xml").write_text(
        '<dolfin><mesh_function type="uint" dim="1" size="5"/></dolfin>'
    )
    data = fp.read_mesh(tmp_path / "a.xml").data
    assert list(data) == ["k"]
    assert data["k"](np.array([[0.9, 0.1], [0.1, 0.9]])).tolist() == [3, 4]


def test_cells_that_vtk_hides_are_left_out():
    mesh = made.mesh("quad", cell_data={"vtkGhostType": [[32, 1, 0, 0]]})
    assert fp.read_mesh(mesh).measure == pytest.approx(0.75)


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
        ("a.vol", NETGEN.replace("endmesh", "curvedelements"), "Curve"),
        ("a.vtk", GRID + "CELL_DATA 4\nSCALARS vtkGhostType char\n", "blanked"),
        ("a.su2", SU2_SQUARE.removesuffix("5 0 2 3\n"), "1 of its 2 cells"),
        ("a.xml", "<dolfin><mesh><data><higher_order_coordinates/>", "curved"),
        ("a.xdmf", '<Xdmf><Topology Order="0 1 3 2"/></Xdmf>', "Order"),
        ("a.ele", "# TetGen\n1 10 0\n", "order 2"),
        ("a.bdf", bulk(SQUARE + "GRID*,20,,1.,0\n*,0.\n"), r"GRID\*.*commas"),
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


def test_threads_that_read_and_save_lose_no_print_and_keep_the_streams(
    tmp_path, capsys
):
    streams = (sys.stdout, sys.stderr)

    def work(k):
        path = tmp_path / f"{k}.{('vtu', 'msh', 'vtk')[k % 3]}"
        made_results.on_points().save(path.with_stem(f"points{k}"))
        made.mesh("triangle").write(path.with_suffix(".vtu"))
        print(k)
        return fp.read_mesh(path.with_suffix(".vtu")).measure

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(12))) == pytest.approx([1] * 12)
    assert (sys.stdout, sys.stderr) == streams
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(12))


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
