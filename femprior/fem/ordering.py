"""A space's matrices for multigrid, in an order that keeps neighbouring unknowns close in memory.

Mesh generators leave them scattered, which slows every product and makes the sweeps less effective.
"""

from copy import copy

import numpy as np
from scipy import sparse

from femprior.arrays import Array
from femprior.domains.mesh import Mesh
from femprior.fem.form import Form
from femprior.fem.space import Space

CACHED = 30_000  # cells whose arrays fit the memory cache in any order
NEAR, SCATTERED = (
    64,
    0.3,
)  # a mesh is scattered if this share of its cells jumps by more vertex numbers


def local_order(mesh: Mesh) -> Array | None:
    """The cells by rows, as on a grid; None if they are in good enough order."""
    if mesh.size < CACHED or (np.abs(np.diff(mesh.cells[0])) > NEAR).mean() < SCATTERED:
        return None
    order = places = np.arange(mesh.size)
    run, rows = mesh.size, round(mesh.size ** (1 / mesh.dimension) / mesh.dimension)
    for along in mesh.points.take(mesh.cells, axis=1).mean(axis=1):
        order = order[(places // run * (2 * np.ptp(along)) + along[order]).argsort()]
        run = run // rows + 1
    return order


class Ordered:
    """A `space` whose unknowns follow the `order` of its cells. Its `mesh` and `dofs` stay as they were.

    For its vectors x, x[`back`] is the original space's.
    """

    def __init__(self, original: Space, order: Array | None) -> None:
        self.original, self.space, self.order = original, original, order
        self.back: Array | slice = slice(None)
        self.forth: Array | slice = slice(None)
        if order is not None:
            unknowns, last = (
                original.unknowns.take(order, axis=1),
                np.empty(original.size + 1, np.intp),
            )
            last[unknowns.T.ravel()] = np.arange(unknowns.size)
            numbers = np.full(len(last), original.size)
            self.forth, self.back, self.space = (
                last[:-1].argsort(),
                numbers[:-1],
                copy(original),
            )
            numbers[self.forth] = np.arange(original.size)
            self.space.unknowns = numbers.take(unknowns)

    def by_cell(self, values: Array, part: slice = slice(None)) -> Array:
        """Values (cells, ...) in this order, or a part of them."""
        return (
            values[part]
            if self.order is None
            else values.take(self.order[part], axis=0)
        )

    def form(self, form: Form) -> Form:
        """A form of the original space, on this one."""
        if form.factors is None:
            return Form(self.space, self.by_cell(form.blocks))
        return Form(self.space, form.blocks, self.by_cell(form.factors))

    def triangle(self, form: Form) -> sparse.csr_array:
        """The lower triangle of its matrix. A part of the cells at a time needs less memory."""
        blocks, size = form.dense_blocks(), self.space.size
        diagonal = form.space.scatter(np.einsum("cii->ic", blocks))[self.forth]
        total = sparse.diags_array(np.append(diagonal, 0), format="csr")
        step = len(blocks) // self.space.mesh.dimension + 1
        for first in range(0, len(blocks), step):
            total = total + self._below_diagonal(blocks, slice(first, first + step))
        total.resize(size, size + 1)
        return sparse.csr_array((total.data, total.indices, total.indptr), (size, size))

    def _below_diagonal(self, blocks: Array, part: slice) -> sparse.csr_array:
        """Some blocks' entries below the diagonal of the sum, with repeats: adding a matrix merges these."""
        b, own = (
            blocks.shape[1],
            np.ascontiguousarray(self.space.unknowns[:, part].T, dtype=np.int32),
        )
        i, j = np.tril_indices(b, -1)
        values = (
            self.by_cell(blocks.reshape(-1, b * b), part)
            .take(i * b + j, axis=1)
            .ravel()
        )
        rows, columns = own.take(i, axis=1).ravel(), own.take(j, axis=1).ravel()
        rows, columns = (
            np.maximum(rows, columns),
            np.minimum(rows, columns, out=columns),
        )
        entries = sparse.coo_array(
            (values, (rows, columns)), (self.space.size + 1,) * 2
        )
        entries.has_canonical_format = True  # or SciPy would sort them
        return entries.tocsr()
