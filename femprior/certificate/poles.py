"""Poles of F inside Θ, which no flux may meet.

No sum of samples bounds an integral that diverges.
"""

import numpy as np

from femprior.arrays import Array
from femprior.certificate.proof import Proof
from femprior.domains.locate import locate
from femprior.fem.element import Rule, quadrature
from femprior.fem.samples import Samples, batches
from femprior.problem import Problem

# A flux that meets a pole can be stopped short of it if it is below this share of the
# largest. That takes at most so many times its share from <N>.
NEGLIGIBLE = 1e-4
STOPPING_COST = 4


def flux_at_poles(
    problem: Problem, proof: Proof, unsettled: Array
) -> tuple[float, Array | None]:
    """The share of <N> to give up at poles, and a pole (p,) if too much flux meets it.

    The poles are the problem's own, and any among the points (p, m) at which the
    quadrature did not settle.
    """
    mesh = proof.psi.mesh
    poles = np.hstack(
        [problem.features.poles, unsettled[:, problem.features.has_pole_at(unsettled)]]
    )
    if not (problem.n and poles.size):
        return 0.0, None

    def flux(samples: Samples) -> float:
        psi, _, vectors = proof.at(samples)
        return float(np.abs(psi * vectors / mesh.scale[:, None, None]).max())

    rule = quadrature(mesh.dimension, 2 * proof.psi.order)
    largest = max(map(flux, batches(mesh, rule))) or 1
    cells, reference = locate(mesh, poles)
    shares = np.zeros(len(cells))
    for index in np.flatnonzero(cells >= 0):
        at_pole = Rule(reference[:, [index]], np.ones(1))
        shares[index] = flux(Samples(mesh, at_pole, cells[[index]])) / largest
    if shares.max() > NEGLIGIBLE:
        return 0.0, poles[:, shares.argmax()]
    return STOPPING_COST * float(shares.max()), None
