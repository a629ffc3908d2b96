"""Poles of F inside Θ. No sum of samples bounds an integral that diverges, so no flux
may meet one.
"""

import numpy as np

from femprior.arrays import Array
from femprior.certificate.integrands import Integrands
from femprior.domains.locate import locate
from femprior.fem.element import Rule, quadrature
from femprior.fem.samples import Samples, batches
from femprior.problem import Problem

# Of the largest flux: one that meets a pole and is smaller can be stopped short of it.
NEGLIGIBLE = 1e-4
STOPPING_COST = 4  # times its share: what stopping it may take from <N>


def flux_at_poles(
    problem: Problem, integrands: Integrands, unsettled: Array
) -> tuple[float, Array | None]:
    """The share of <N> to give up for the fluxes that meet poles, and the pole (p,) if
    one is too large.

    The poles are the problem's own, and any among the points (p, m) at which the
    quadrature did not settle.
    """
    mesh = integrands.mesh
    poles = np.hstack([problem.poles, unsettled[:, problem.has_pole_at(unsettled)]])
    if not (problem.n and poles.size):
        return 0.0, None

    def flux(samples: Samples) -> float:
        psi, _, vectors = integrands.fields(samples)
        return float(np.abs(psi * vectors / mesh.scale[:, None, None]).max())

    cells, reference = locate(mesh, poles)
    largest = max(
        map(
            flux,
            batches(mesh, quadrature(mesh.dimension, 2 * integrands.proof.psi.order)),
        )
    )
    shares = np.zeros(len(cells))
    for index in np.flatnonzero(cells >= 0):
        shares[index] = flux(
            Samples(mesh, Rule(reference[:, [index]], np.ones(1)), cells[[index]])
        )
    shares /= largest or 1
    if shares.max() > NEGLIGIBLE:
        return 0.0, poles[:, shares.argmax()]
    return STOPPING_COST * float(shares.max()), None
