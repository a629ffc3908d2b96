"""Continuous piecewise polynomials, and their unknowns."""

import numpy as np
from scipy import sparse
from skfem.assembly import Dofs

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.element import lagrange


class Space:
    """The Lagrange space of some order on a mesh; with `dirichlet`, the part that vanishes on the boundary.

    scikit-fem numbers the degrees of freedom (`dofs`): vertices first, cell interiors last. The `size`
    unknowns are the `free` ones, in the same order. `unknowns` (b, cells) lists each cell's, with the
    number `size` standing for any that is held at zero.
    """

    def __init__(self, mesh: Mesh, order: int, *, dirichlet: bool = True) -> None:
        self.mesh, self.order, self.element = (
            mesh,
            order,
            lagrange(mesh.dimension, order),
        )
        self.dofs = Dofs(mesh.topology, self.element).element_dofs
        self.free = np.zeros(max(int(self.dofs.max()) + 1, mesh.points.shape[1]), bool)
        self.free[self.dofs] = True  # a part of a mesh leaves vertices unused
        if dirichlet:
            facets, cells = mesh.topology.outer.nonzero()
            self.free[self.dofs[:, cells][self.element.on_facet[:, facets]]] = False
        self.size = int(np.count_nonzero(self.free))
        number = np.where(self.free, self.free.cumsum() - 1, self.size)
        self.unknowns: Array = number.take(self.dofs)

    def gather(self, x: Array) -> Array:
        """The nodal values (b, cells) of the function with unknowns x."""
        return np.concatenate([x, [0.0]]).take(self.unknowns)

    def scatter(self, loads: Array) -> Array:
        """The sum, for each unknown, of the loads (b, cells) on its nodes."""
        total = np.zeros(self.size + 1)
        np.add.at(total, self.unknowns.ravel(), loads.ravel())
        return total[:-1]

    @property
    def homes(self) -> tuple[Array, Array]:
        """For each degree of freedom, its local number in one cell that has it, and that cell."""
        return _homes(self.dofs, len(self.free))

    def embedding(self, lower: "Space") -> sparse.csr_array:
        """The matrix that takes a function from a lower-order space on this mesh to this one."""
        local, cells = (index[:-1] for index in _homes(self.unknowns, self.size + 1))
        columns = lower.unknowns.T.astype(np.int32, order="C").take(cells, axis=0)
        values = lower.element.values(self.element.nodes).round(14).take(local, axis=0)
        held = columns == lower.size
        values[held], columns[held] = 0, 0
        starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
        matrix = sparse.csr_array(
            (values.ravel(), columns.ravel(), starts), (self.size, lower.size)
        )
        matrix.eliminate_zeros()
        return matrix


def _homes(numbers: Array, count: int) -> tuple[Array, Array]:
    """A row and column at which each of `count` numbers stands."""
    position = np.zeros(count, np.intp)
    position[numbers.ravel()] = np.arange(numbers.size)
    return np.divmod(position, numbers.shape[1])
