"""Turning the problem's own functions into piecewise polynomials, which a file can hold."""

from collections.abc import Mapping

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Profile
from femprior.domains.mesh import Mesh, barycentric, inset
from femprior.domains.refine import refine
from femprior.fem.element import lagrange, quadrature
from femprior.fem.function import Function

# A profile is sampled on at least this many cells: the prior's mesh is coarse where the
# prior is small.
FEWEST_CELLS = 200
# The order of the samples is the highest, up to MAX_ORDER, that needs no more than
# about this many values.
VALUE_BUDGET = 300_000
MAX_ORDER = 4
# Samples are drawn in from a cell's faces by this fraction: there a profile may jump or
# be infinite.
INSET = 0.02
# A polynomial that misses further samples by this fraction of their range does not
# resolve the profile.
MAX_MISFIT = 0.02
# A relative misfit below this is the noise of numerical derivatives.
NOISE = 1e-6
# Cells that do not resolve it are halved up to this often, as long as the file stays
# small.
HALVINGS, MOST_CELLS = 12, 2000


def sampled_profiles(
    profiles: Mapping[str, Profile], mesh: Mesh | None
) -> dict[str, Function]:
    """Each profile as a function on a mesh of Θ. Without such a mesh, only those that already are one."""
    kept = {
        name: profile
        for name, profile in profiles.items()
        if isinstance(profile, Function)
    }
    if mesh is None or len(kept) == len(profiles):
        return kept
    while mesh.size < FEWEST_CELLS:
        mesh = refine(mesh)
    order = MAX_ORDER
    while (
        order > 1
        and mesh.size * lagrange(mesh.dimension, order).nodes.shape[1] > VALUE_BUDGET
    ):
        order -= 1
    return {
        name: kept.get(name) or _refined(f, mesh, order) for name, f in profiles.items()
    }


def _refined(profile: Profile, mesh: Mesh, order: int) -> Function:
    """The interpolant, on smaller cells around the profile's jumps and poles."""
    function, swings = _interpolant(profile, mesh, order)
    for _ in range(HALVINGS):
        if (
            not swings.any()
            or function.mesh.size + swings.sum() * 2**mesh.dimension > MOST_CELLS
        ):
            break
        function, swings = _interpolant(profile, refine(function.mesh, swings), order)
    return function


def _interpolant(profile: Profile, mesh: Mesh, order: int) -> tuple[Function, Array]:
    """The interpolant, and the cells where it would swing. Those are linear between their corners."""
    element, p = lagrange(mesh.dimension, order), mesh.dimension
    nodes, checks = inset(element.nodes, INSET), quadrature(p, 2).points
    to_nodes, to_checks = (
        np.linalg.inv(element.values(nodes)).T,
        element.values(checks).T,
    )
    reference = np.hstack([nodes, checks])
    step = VALUE_BUDGET // element.size
    values, swings = np.empty((mesh.size, element.size)), np.empty(mesh.size, bool)
    for start in range(0, mesh.size, step):
        cells = slice(start, start + step)
        samples = profile(mesh.at(reference, cells).reshape(p, -1)).reshape(
            -1, reference.shape[1]
        )
        with np.errstate(all="ignore"):
            fitted = samples[:, : element.size] @ to_nodes
            misfit = np.abs(fitted @ to_checks - samples[:, element.size :]).max(axis=1)
            allowed = MAX_MISFIT * np.ptp(samples, axis=1) + NOISE * np.abs(
                samples[:, 0]
            )
            swings[cells] = bad = ~(misfit <= allowed)
            fitted[bad] = samples[bad, : p + 1] @ barycentric(element.nodes)
        values[cells] = fitted
    return Function(mesh, order, values), swings
