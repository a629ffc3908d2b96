"""Turning the problem's own functions into piecewise polynomials, which a file can hold."""

from collections.abc import Mapping

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Profile
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.fem.element import lagrange
from femprior.fem.function import Function

# A profile is sampled on at least this many cells: the prior's mesh is coarse where the prior is small.
FEWEST_CELLS = 200
# The order of the samples is the highest, up to MAX_ORDER, that needs no more than about this many values.
VALUE_BUDGET = 300_000
MAX_ORDER = 4
# Samples are drawn in from a cell's faces by this fraction: there a profile may jump or be infinite.
INSET = 0.02


def sampled_profiles(profiles: Mapping[str, Profile], mesh: Mesh | None) -> dict[str, Function]:
    """Each profile as a function on a mesh of Θ. Without such a mesh, only those that already are one."""
    kept = {name: profile for name, profile in profiles.items() if isinstance(profile, Function)}
    if mesh is None or len(kept) == len(profiles):
        return kept
    while mesh.size < FEWEST_CELLS:
        mesh = refine(mesh)
    order = MAX_ORDER
    while order > 1 and mesh.size * lagrange(mesh.dimension, order).nodes.shape[1] > VALUE_BUDGET:
        order -= 1
    return {name: kept.get(name) or _interpolant(f, mesh, order) for name, f in profiles.items()}


def inset(reference: Array, fraction: float) -> Array:
    """Points (p, q) of the reference simplex, moved by a fraction toward its centre."""
    return (1 - fraction) * reference + fraction / (len(reference) + 1)


def _interpolant(profile: Profile, mesh: Mesh, order: int) -> Function:
    element = lagrange(mesh.dimension, order)
    reference = inset(element.nodes, INSET)
    to_nodes = np.linalg.inv(element.values(reference)).T
    step = VALUE_BUDGET // len(to_nodes)
    values = np.empty((mesh.size, len(to_nodes)))
    for start in range(0, mesh.size, step):
        cells = slice(start, start + step)
        samples = profile(mesh.at(reference, cells).reshape(mesh.dimension, -1))
        with np.errstate(all="ignore"):
            values[cells] = samples.reshape(-1, len(to_nodes)) @ to_nodes
    return Function(mesh, order, values)
