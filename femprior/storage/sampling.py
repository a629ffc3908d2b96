"""The problem's own functions as piecewise polynomials, which a file can hold."""

from collections.abc import Mapping

import numpy as np

from femprior.arrays import Array, strips
from femprior.distributions import Profile
from femprior.domains.mesh import Mesh
from femprior.domains.refine import refine
from femprior.domains.simplex import barycentric, inset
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
HALVINGS = 12
MOST_CELLS = 2000


def sampled_profiles(
    profiles: Mapping[str, Profile], mesh: Mesh | None
) -> dict[str, Function]:
    """Each profile as a function on a mesh of Θ.

    Without such a mesh, only the profiles that already are piecewise polynomials.
    """
    functions = {}
    for name, profile in profiles.items():
        if isinstance(profile, Function):
            functions[name] = profile
        elif mesh is not None:
            functions[name] = _sampled(profile, mesh)
    return functions


def _sampled(profile: Profile, mesh: Mesh) -> Function:
    """The interpolant, on smaller cells around the profile's jumps and poles."""
    while mesh.size < FEWEST_CELLS:
        mesh = refine(mesh)
    order = MAX_ORDER
    while order > 1 and mesh.size * lagrange(mesh.dimension, order).size > VALUE_BUDGET:
        order -= 1
    for _ in range(HALVINGS + 1):
        function, unresolved = _interpolant(profile, mesh, order)
        size = mesh.size + unresolved.sum() * 2**mesh.dimension
        if not unresolved.any() or size > MOST_CELLS:
            break
        mesh = refine(mesh, unresolved)
    return function


@np.errstate(all="ignore")
def _interpolant(profile: Profile, mesh: Mesh, order: int) -> tuple[Function, Array]:
    """The interpolant, and a mask of the cells where it does not resolve the profile.

    A polynomial would oscillate in those, so it is linear there.
    """
    p = mesh.dimension
    element = lagrange(p, order)
    nodes = inset(element.nodes, INSET)
    checks = quadrature(p, 2).points
    theta = mesh.at(np.hstack([nodes, checks])).reshape(p, -1)
    samples = np.hstack([profile(theta[:, part]) for part in strips(theta.shape[1])])
    samples = samples.reshape(mesh.size, -1)
    values = samples[:, : element.size] @ np.linalg.inv(element.values(nodes)).T
    misfit = np.abs(values @ element.values(checks).T - samples[:, element.size :])
    allowed = MAX_MISFIT * np.ptp(samples, axis=1) + NOISE * np.abs(samples[:, 0])
    unresolved = ~(misfit.max(axis=1) <= allowed)
    values[unresolved] = samples[unresolved, : p + 1] @ barycentric(element.nodes)
    return Function(mesh, order, values), unresolved
