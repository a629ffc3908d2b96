"""Users' names come back from the files that hold them."""

from urllib.parse import unquote

import meshio
import numpy as np
import pytest

import femprior as fp
from femprior.distributions import PointMasses
from femprior.storage.export import export


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf", ".msh"])
def test_any_name_of_a_parameter_reads_back(suffix, tmp_path):
    names = ["weight", "dark count", "R&D", 'a<"b">c', "θ%20"]
    points = np.arange(10.0).reshape(5, 2)
    export(tmp_path / f"a{suffix}", PointMasses(points, np.full(2, 0.5)), {}, names)
    data = meshio.read(tmp_path / f"a{suffix}").point_data
    if suffix == ".vtk":  # VTK's own reader decodes names so
        data = {unquote(name): values for name, values in data.items()}
    if suffix == ".msh":  # gmsh has no way to write a double quote
        names[3] = "a<'b'>c"
    for name, row in zip(["weight (parameter)", *names[1:]], points, strict=True):
        assert data[name].tolist() == row.tolist()


def test_a_blank_in_the_name_of_a_vtk_array_becomes_an_underscore(tmp_path):
    points = [(0.0, 0, 0), (1, 0, 0)]
    line = meshio.Mesh(points, [("line", [(0, 1)])], {"my%20F": [1.0, 3.0]})
    line.write(tmp_path / "a.vtk")
    assert list(fp.read_mesh(tmp_path / "a.vtk").data) == ["my_F"]
