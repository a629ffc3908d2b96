"""Continuous piecewise polynomials, and their unknowns."""

import numpy as np
from scipy import sparse
from skfem.assembly import Dofs

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.element import lagrange


class Space:
    """The Lagrange space of some order on a mesh. It is continuous across seams.

    Parameters
    ----------
    mesh : Mesh
    order : int
    dirichlet : bool
        Whether the functions vanish on the boundary.

    Attributes
    ----------
    dofs : (b, cells) array
        scikit-fem's numbers for the degrees of freedom: vertices first, and the
        interiors of the cells last.
    free : array of bool
        The degrees of freedom that are unknowns. These keep the same order.
    size : int
        The number of unknowns.
    unknowns : (b, cells) array
        Each cell's unknowns. The number `size` stands for any that is held at zero.
    """

    def __init__(self, mesh: Mesh, order: int, *, dirichlet: bool = True) -> None:
        self.mesh = mesh
        self.order = order
        self.element = lagrange(mesh.dimension, order)
        self.dofs = Dofs(mesh.topology, self.element).element_dofs
        self.dofs[: len(mesh.cells)] = mesh.joined_cells
        # A part of a mesh leaves some vertices unused, and these are not free.
        self.free = np.zeros(max(int(self.dofs.max()) + 1, mesh.points.shape[1]), bool)
        self.free[self.dofs] = True
        if dirichlet:
            facets, cells = mesh.topology.outer.nonzero()
            self.free[self.dofs[:, cells][self.element.on_facet[:, facets]]] = False
        self.size = int(np.count_nonzero(self.free))
        number = np.where(self.free, self.free.cumsum() - 1, self.size)
        self.unknowns: Array = number.take(self.dofs)

    @property
    def skeleton_size(self) -> int:
        """The number of unknowns that are not interior to a cell. They come first."""
        return self.size - self.mesh.size * self.element.interior_dofs

    def gather(self, x: Array) -> Array:
        """The nodal values (b, cells) of the function with unknowns x."""
        return np.concatenate([x, [0.0]]).take(self.unknowns)

    def scatter(self, loads: Array) -> Array:
        """The sum, for each unknown, of the loads (b, cells) on its nodes."""
        return np.bincount(self.unknowns.ravel(), loads.ravel(), self.size + 1)[:-1]

    def embedding(self, subspace: "Space") -> sparse.csr_array:
        """The prolongation from a space of lower order on the same mesh."""
        # For each unknown, one of the cells that hold it, and its node there.
        position = np.zeros(self.size + 1, np.intp)
        position[self.unknowns.ravel()] = np.arange(self.unknowns.size)
        nodes, cells = np.divmod(position[:-1], self.mesh.size)

        columns = subspace.unknowns.T.astype(np.int32, order="C").take(cells, axis=0)
        # Rounding makes the zeros exact, so that they are not stored.
        table = subspace.element.values(self.element.nodes).round(14)
        values = table.take(nodes, axis=0)
        held = columns == subspace.size
        values[held] = 0
        columns[held] = 0
        starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
        shape = self.size, subspace.size
        matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), shape)
        matrix.eliminate_zeros()
        return matrix
