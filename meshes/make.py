"""Make the sample meshes: `pip install gmsh`, then `python meshes/make.py`."""

from collections.abc import Callable
from pathlib import Path

import gmsh

shapes = gmsh.model.occ


def interval() -> dict[str, list[int]]:
    """(−1, 1)."""
    return {
        "interval": [
            shapes.addLine(shapes.addPoint(-1, 0, 0), shapes.addPoint(1, 0, 0))
        ]
    }


def lshape() -> dict[str, list[int]]:
    """(−1, 1)² less the quadrant x > 0, y < 0, in 24 right triangles."""
    squares = [
        (2, shapes.addRectangle(x, y, 0, 1, 1)) for x, y in [(-1, -1), (-1, 0), (0, 0)]
    ]
    squares = shapes.fragment(squares, [])[0]
    shapes.synchronize()
    for _, side in gmsh.model.getEntities(1):
        gmsh.model.mesh.setTransfiniteCurve(side, 3)
    for (_, square), diagonals in zip(squares, ["Right", "Left", "Right"], strict=True):
        gmsh.model.mesh.setTransfiniteSurface(square, diagonals)
    return {"lshape": [tag for _, tag in squares]}


def floorplan() -> dict[str, list[int]]:
    """In metres: a 12 × 8 hall with two 0.8 × 0.8 pillars, and a 6 × 4 annex."""
    pillars = [(2, shapes.addRectangle(x, 3.6, 0, 0.8, 0.8)) for x in (3.6, 7.6)]
    hall = shapes.cut([(2, shapes.addRectangle(0, 0, 0, 12, 8))], pillars)[0]
    hall, annex = shapes.fragment(hall, [(2, shapes.addRectangle(12, 0, 0, 6, 4))])[1]
    return {"hall": [hall[0][1]], "annex": [annex[0][1]]}


def step() -> dict[str, list[int]]:
    """The solid (0, 2) × (0, 1) × (0, 2) less the part x > 1, z > 1."""
    solid = shapes.cut(
        [(3, shapes.addBox(0, 0, 0, 2, 1, 2))], [(3, shapes.addBox(1, 0, 1, 1, 1, 1))]
    )[0]
    return {"step": [solid[0][1]]}


def disc() -> dict[str, list[int]]:
    """The unit disc."""
    return {"disc": [shapes.addDisk(0, 0, 0, 1, 1)]}


def write(
    build: Callable[[], dict[str, list[int]]],
    dimension: int,
    size: float,
    order: int = 1,
) -> None:
    gmsh.clear()
    groups = build()
    shapes.synchronize()
    for name, tags in groups.items():
        gmsh.model.addPhysicalGroup(dimension, tags, name=name)
    gmsh.model.mesh.setSize(gmsh.model.getEntities(0), size)
    gmsh.option.setNumber("Mesh.MeshSizeMax", size)
    gmsh.model.mesh.generate(dimension)
    gmsh.model.mesh.setOrder(order)
    gmsh.write(str(Path(__file__).with_name(build.__name__ + ".msh")))


if __name__ == "__main__":
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    write(interval, 1, size=0.25)
    write(lshape, 2, size=0.5)
    write(floorplan, 2, size=1.8)
    write(step, 3, size=1.0)
    write(disc, 2, size=0.5, order=3)
    gmsh.finalize()
