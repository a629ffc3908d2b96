"""Newton's method, to invert a warp at many points at once."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.domains.mesh import adjugate

# Five steps are usual. Where the Jacobian vanishes at a corner, each step only halves
# the error, and gains one bit.
MAX_STEPS = 60
# A step this much shorter than the residual has run into the side of its cell.
STALLED = 1e-3


def preimages(
    forward: Callable[[Array, Array], tuple[Array, Array]],
    target: Array,
    start: Array,
    cells: Array,
    slack: float,
    project: Callable[[Array, Array], Array] = lambda flat, _: flat,
) -> tuple[Array, Array]:
    """Solve forward(x, cells) = target for points x (p, m), each in its own cell (m,).

    `forward` gives images and Jacobians, and `project` moves an iterate back into its
    cell. Returns x and the norms (m,) of the residuals. These are below `slack`,
    unless a cell holds no solution.
    """
    flat = project(start.copy(), cells)
    errors = np.zeros(len(cells))
    active = np.arange(len(cells))
    for _ in range(MAX_STEPS):
        if not active.size:
            break
        old = flat.take(active, axis=1)
        image, jacobian = forward(old, cells[active])
        residual = target.take(active, axis=1) - image
        errors[active] = error = np.abs(residual).max(axis=0)
        cofactors, determinant = adjugate(jacobian)
        step = np.einsum("abm,bm->am", cofactors, residual)
        new = project(old + step / np.maximum(determinant, slack), cells[active])
        moved = np.abs(new - old).max(axis=0)
        continuing = (error > slack / 4) & (moved > STALLED * error)
        active = active[continuing]
        flat[:, active] = new.compress(continuing, axis=1)
    return flat, errors
