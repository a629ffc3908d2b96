"""NGSolve at its best on −4Δψ + n|x|²ψ = Eψ. Install with `pip install ngsolve`.

Each public function builds its mesh and returns the call to time, which gives E. The
adaptive loop is stopped by the known answer, and the hand-made meshes know where the
state lies and how wide it is.
"""

import os
from collections.abc import Callable

import ngsolve as ng
import numpy as np
from grids import Grid, boundary
from netgen import meshing
from netgen.geom2d import SplineGeometry
from ngsolve import dx, grad
from ngsolve.meshes import Make1DMesh, MakeStructured2DMesh, MakeStructured3DMesh
from scipy.linalg import eigh

AXES = (ng.x, ng.y, ng.z)
MARKED = 0.1  # cells whose indicator is above this share of the largest are refined
Fields = (
    Callable[..., list[list]] | None
)  # the rows v_j, from the coordinates; None is the identity


def tasked(work: Callable[[], float]) -> Callable[[], float]:
    ng.SetNumThreads(int(os.environ.get("NGS_NUM_THREADS", 1)))
    ng.SetHeapSize(200_000_000)
    ng.ngsglobals.msg_level = 0

    def call() -> float:
        with ng.TaskManager():
            return work()

    return call


def converted(grid: Grid) -> ng.Mesh:
    points, cells, p = grid[0], grid[1].astype(np.int32), grid[0].shape[1]
    flipped = np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]) * (-1) ** p < 0
    cells[flipped, :2] = cells[flipped, 1::-1]
    mesh = meshing.Mesh(dim=p)
    mesh.AddPoints(np.pad(points, ((0, 0), (0, 3 - p))))
    for dimension, data in (p, cells), (p - 1, boundary(cells)):
        mesh.AddElements(
            dim=dimension, index=mesh.AddRegion("all", dim=dimension), data=data, base=0
        )
    return ng.Mesh(mesh)


def lobpcg(
    H: ng.BaseMatrix,
    mass: ng.BaseMatrix,
    inverse: ng.BaseMatrix,
    x: ng.BaseVector,
    tol: float,
) -> float:
    """One-vector LOBPCG, which overwrites x.

    Each block holds the state, the search and the last step.
    """
    S, HS, MS = blocks = [ng.MultiVector(x, 3) for _ in range(3)]
    S[0].data, HS[0].data, MS[0].data = x, H * x, mass * x
    norm, residual = ng.InnerProduct(x, MS[0]) ** 0.5, x.CreateVector()
    for block in blocks:
        block[0].data *= 1 / norm
        block[2][:] = 0
    energy = ng.InnerProduct(S[0], HS[0])
    for step in range(300):
        residual.data = HS[0] - energy * MS[0]
        S[1].data = inverse * residual
        if abs(ng.InnerProduct(residual, S[1])) < tol * energy:
            break
        HS[1].data, MS[1].data, k = H * S[1], mass * S[1], 3 if step else 2
        h, m = (ng.InnerProduct(S, block).NumPy()[:k, :k].copy() for block in (HS, MS))
        scale = np.diag(m) ** -0.5
        values, vectors = eigh(h * np.outer(scale, scale), m * np.outer(scale, scale))
        energy, c = float(values[0]), [*(vectors[:, 0] * scale).tolist(), 0.0]
        for block in blocks:
            block[2].data *= c[2]
            block[2].data += c[1] * block[1]
            block[0].data *= c[0]
            block[0].data += block[2]
    x.data = S[0]
    return energy


def forms(
    space: ng.H1, n: float, bonus: int = 0, fields: Fields = None
) -> list[ng.BilinearForm]:
    """H and the mass.

    With fields, Σ (D_jψ)² is integrated by parts into one tensor and one potential.
    """
    (u, w), axes = space.TnT(), AXES[: space.mesh.dim]
    H, potential = (
        ng.BilinearForm(space, symmetric=True),
        n * sum((x * x for x in axes[1:]), ng.x * ng.x),
    )
    if fields is None:
        H += 4 * grad(u) * grad(w) * dx
    else:
        rows = fields(*axes)
        potential *= sum(entry * entry for v in rows for entry in v) / len(axes)
        for v in rows:
            divergence = sum(entry.Diff(x) for entry, x in zip(v, axes, strict=True))
            slope = sum(
                entry * divergence.Diff(x) for entry, x in zip(v, axes, strict=True)
            )
            potential -= divergence * divergence + 2 * slope
        V = ng.CF(
            tuple(2 * entry for v in rows for entry in v), dims=(len(rows), len(axes))
        )
        H += (
            ((V.trans * V).Compile() * grad(u))
            * grad(w)
            * dx(bonus_intorder=2 * (space.globalorder > 1))
        )
    if n or fields:
        H += potential.Compile() * u * w * dx(bonus_intorder=bonus)
    return [H, ng.BilinearForm(u * w * dx, symmetric=True)]


def ones(space: ng.H1) -> ng.GridFunction:
    psi = ng.GridFunction(space)
    psi.vec.FV().NumPy()[: space.mesh.nv] = 1
    psi.vec.data = ng.Projector(space.FreeDofs(), True) * psi.vec
    return psi


def cholesky(form: ng.BilinearForm) -> ng.BaseMatrix:
    return form.mat.Inverse(form.space.FreeDofs(), inverse="sparsecholesky")


class TwoLevel(ng.BaseMatrix):
    """Gauss-Seidel before and after a step down to linear elements."""

    def __init__(self, form: ng.BilinearForm, coarse: ng.BaseMatrix) -> None:
        super().__init__()
        embedding = ng.Embedding(form.space.ndof, ng.IntRange(0, form.space.mesh.nv))
        self.matrix, self.coarse = form.mat, embedding @ coarse @ embedding.T
        self.smoother, self.residual = (
            self.matrix.CreateSmoother(form.space.FreeDofs()),
            self.matrix.CreateColVector(),
        )

    def Mult(self, load: ng.BaseVector, x: ng.BaseVector) -> None:
        x[:] = 0
        self.smoother.Smooth(x, load)
        self.residual.data = load - self.matrix * x
        x.data += self.coarse * self.residual
        self.smoother.SmoothBack(x, load)

    def Shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def CreateVector(self, column: bool) -> ng.BaseVector:
        return self.matrix.CreateColVector()


def on_given(grid: Grid, n: float, fields: Fields = None) -> Callable[[], float]:
    """Quadratic elements, from the linear ground state.

    The coarse solver is Cholesky, or AMG in 3-D.
    """
    mesh, amg = converted(grid), grid[0].shape[1] == 3

    def energy() -> float:
        rough, psi = (
            ones(ng.H1(mesh, order=1, dirichlet=".*")),
            ng.GridFunction(ng.H1(mesh, order=2, dirichlet=".*")),
        )
        H, mass = forms(rough.space, n, fields=fields)
        coarse = ng.Preconditioner(H, "h1amg") if amg else None
        H.Assemble()
        coarse = coarse if amg else cholesky(H)
        lobpcg(H.mat, mass.Assemble().mat, coarse, rough.vec, 1e-6)
        psi.vec.FV().NumPy()[: mesh.nv] = rough.vec.FV().NumPy()
        fine, mass = (form.Assemble() for form in forms(psi.space, n, fields=fields))
        return lobpcg(fine.mat, mass.mat, TwoLevel(fine, coarse), psi.vec, 1e-10)

    return tasked(energy)


def direct(
    mesh: ng.Mesh, order: int, n: float, tol: float
) -> tuple[float, ng.GridFunction]:
    psi = ones(ng.H1(mesh, order=order, dirichlet=".*"))
    H, mass = (form.Assemble() for form in forms(psi.space, n, bonus=2))
    return lobpcg(H.mat, mass.mat, cholesky(H), psi.vec, tol), psi


def adaptive(
    grid: Grid, order: int, n: float, exact: float, tol: float
) -> Callable[[], float]:
    """Zienkiewicz-Zhu refinement of triangles, until E is within `tol` of `exact`."""
    mesh = converted(grid)

    def energy() -> float:
        error = 0.1
        while True:
            value, psi = direct(mesh, order, n, max(tol / 100, 1e-3 * min(error, 1)))
            if (error := abs(value / exact - 1)) < tol:
                return value
            flux = ng.GridFunction(ng.HDiv(mesh, order=order - 1))
            flux.Set(grad(psi))
            gap = grad(psi) - flux
            indicators = ng.Integrate(
                gap * gap, mesh, order=2 * order, element_wise=True
            ).NumPy()
            mesh.ngmesh.Elements2D().NumPy()["refine"] = (
                indicators > MARKED * indicators.max()
            )
            mesh.Refine()

    return tasked(energy)


def hp_lshape(order: int, layers: int, ratio: float, tol: float) -> Callable[[], float]:
    """Layers that shrink toward the corner by `ratio`."""
    geometry, corners = (
        SplineGeometry(),
        [(0, 0), (1, 0), (1, 1), (-1, 1), (-1, -1), (0, -1)],
    )
    ids = [
        geometry.AppendPoint(*corner, hpref=int(corner == (0, 0))) for corner in corners
    ]
    for index, end in enumerate(ids):
        geometry.Append(["line", ids[index - 1], end])
    mesh = ng.Mesh(geometry.GenerateMesh(maxh=1))
    mesh.RefineHP(layers, factor=ratio)
    return tasked(lambda: direct(mesh, order, 0, tol / 100)[0])


def hp_fichera(
    order: int, layers: int, ratio: float, tol: float
) -> Callable[[], float]:
    """Layers that shrink by `ratio` toward the re-entrant edges and their corner."""
    from netgen.occ import Box, OCCGeometry

    body = Box((-1, -1, -1), (1, 1, 1)) - Box((0, 0, 0), (1, 1, 1))
    for middle in np.eye(3) / 2:
        body.edges.Nearest(tuple(middle)).hpref = 1
    body.vertices.Nearest((0, 0, 0)).hpref = 1
    mesh = ng.Mesh(OCCGeometry(body).GenerateMesh(meshing.meshsize.very_coarse))
    mesh.RefineHP(layers, factor=ratio)
    return tasked(lambda: direct(mesh, order, 0, tol / 100)[0])


def hp_well(
    dimension: int, n: float, order: int, cells: int, reach: float, tol: float
) -> Callable[[], float]:
    """A tensor mesh with so many cells across the state, out to `reach` widths.

    In 1-D Θ is (0, 1). In 3-D the rest of Θ is left out, since it would hold most of
    the cells.
    """
    edge = reach * (4 / n) ** 0.25
    inner = np.linspace(-edge * (dimension > 1), edge, cells + 1)
    ticks = {1: [*inner, 1], 2: [-1, *inner, 1], 3: inner}[dimension]
    count = len(ticks) - 1

    def tick(fraction: float) -> float:
        return float(ticks[round(fraction * count)])

    if dimension == 1:
        mesh = Make1DMesh(count, mapping=tick)
    elif dimension == 2:
        mesh = MakeStructured2DMesh(
            quads=True, nx=count, ny=count, mapping=lambda *s: tuple(map(tick, s))
        )
    else:
        mesh = MakeStructured3DMesh(
            hexes=True, nx=count, mapping=lambda *s: tuple(map(tick, s))
        )
    return tasked(lambda: direct(mesh, order, n, tol / 100)[0])
