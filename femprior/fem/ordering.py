"""A numbering for multigrid that keeps neighbouring unknowns close in memory.

Mesh generators leave them scattered, which slows every product and makes Gauss-Seidel
sweeps less effective.
"""

from copy import copy

import numpy as np
from scipy import sparse

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.form import Form
from femprior.fem.space import Space

# The arrays of so few cells fit the memory cache in any order.
CACHED_CELLS = 30_000
# A mesh is scattered if, for this share of its cells, the first vertex is more than
# FAR_APART numbers from that of the cell before.
SCATTERED_SHARE = 0.3
FAR_APART = 64


def local_order(mesh: Mesh) -> Array | None:
    """The cells by rows, as on a grid; None if their order is good enough.

    This is sort-tile-recursive packing: sort along one axis, cut into slabs, and sort
    each slab along the next.
    """
    if mesh.size < CACHED_CELLS:
        return None
    if (np.abs(np.diff(mesh.cells[0])) > FAR_APART).mean() < SCATTERED_SHARE:
        return None
    slabs = round(mesh.size ** (1 / mesh.dimension) / mesh.dimension)
    slab_size = mesh.size
    order = places = np.arange(mesh.size)
    for coordinate in mesh.points.take(mesh.cells, axis=1).mean(axis=1):
        # The offsets keep the slabs apart, so that one sort does them all.
        offsets = places // slab_size * (2 * np.ptp(coordinate))
        order = order[(offsets + coordinate[order]).argsort()]
        slab_size = slab_size // slabs + 1
    return order


class Renumbering:
    """A space's unknowns, renumbered to follow an `order` of its cells, if any.

    Attributes
    ----------
    original : Space
    space : Space
        A copy with the new `unknowns`. Its `mesh` and `dofs` stay as they were.
    to_new, to_old : array or slice
        x[to_new] takes a vector to the new numbering, and x[to_old] takes it back.
    """

    def __init__(self, original: Space, order: Array | None) -> None:
        self.original = self.space = original
        self.order = order
        self.to_old: Array | slice = slice(None)
        self.to_new: Array | slice = slice(None)
        if order is None:
            return
        unknowns = original.unknowns.take(order, axis=1)
        last_use = np.empty(original.size + 1, np.intp)
        last_use[unknowns.T.ravel()] = np.arange(unknowns.size)
        self.to_new = last_use[:-1].argsort()
        numbers = np.full(original.size + 1, original.size)
        numbers[self.to_new] = np.arange(original.size)
        self.to_old = numbers[:-1]
        self.space = copy(original)
        self.space.unknowns = numbers.take(unknowns)

    def by_cell(self, values: Array, part: slice = slice(None)) -> Array:
        """Values (cells, ...) in the new order, or a part of them."""
        if self.order is None:
            return values[part]
        return values.take(self.order[part], axis=0)

    def form(self, form: Form) -> Form:
        """A form of the original space, on the renumbered one."""
        if form.factors is None:
            return Form(self.space, self.by_cell(form.blocks))
        return Form(self.space, form.blocks, self.by_cell(form.factors))

    def lower_triangle(self, form: Form) -> sparse.csr_array:
        """The lower triangle of that form's matrix."""
        blocks = form.dense_blocks()
        size = self.space.size
        diagonal = form.space.scatter(np.einsum("cii->ic", blocks))[self.to_new]
        total = sparse.diags_array(np.append(diagonal, 0), format="csr")
        # Adding the cells in a few parts needs less memory.
        step = len(blocks) // self.space.mesh.dimension + 1
        for first in range(0, len(blocks), step):
            total = total + self._below_diagonal(blocks, slice(first, first + step))
        # All entries of the unknowns that are held at zero lie in the last row.
        total.resize(size, size + 1)
        return sparse.csr_array((total.data, total.indices, total.indptr), (size, size))

    def _below_diagonal(self, blocks: Array, part: slice) -> sparse.csr_array:
        """Some blocks' entries below the diagonal of the sum.

        Repeated entries remain, and are merged when this is added to another matrix.
        """
        b = blocks.shape[1]
        i, j = np.tril_indices(b, -1)
        values = self.by_cell(blocks.reshape(-1, b * b), part).take(i * b + j, axis=1)
        unknowns = np.ascontiguousarray(self.space.unknowns[:, part].T, dtype=np.int32)
        first = unknowns.take(i, axis=1).ravel()
        columns = unknowns.take(j, axis=1).ravel()
        rows = np.maximum(first, columns)
        np.minimum(first, columns, out=columns)
        del first
        shape = (self.space.size + 1,) * 2
        entries = sparse.coo_array((values.ravel(), (rows, columns)), shape)
        # Otherwise SciPy would sort the entries.
        entries.has_canonical_format = True
        return entries.tocsr()
