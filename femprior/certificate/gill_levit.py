"""The Gill-Levit bound of a prior and its fields, with all errors taken off it.

    B = <N>² / (n<M> + <P>),
    N = Σ v_j·∇β_j,    M = Σ v_jᵀ F v_j,    <P> = Σ ∫ (D_jψ)²

(Gill and Levit, "Applications of the van Trees inequality: a Bayesian Cramér-Rao
bound"; Tsang, "Physics-inspired forms of the Bayesian Cramér-Rao bound", eqs. 1.6 and
3.3 to 3.5.) It holds for any prior and any fields whose fluxes do not leak, so how
these were found does not matter.
"""

from dataclasses import dataclass
from functools import partial
from math import exp
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.certificate.integrands import Integrands, Sums
from femprior.certificate.poles import flux_at_poles
from femprior.certificate.proof import Proof
from femprior.certificate.quadrature import Integrals, integrate
from femprior.fields.derivative import rough_slopes
from femprior.models.regularity import Steps
from femprior.problem import Problem

ROUNDING = 2e-13  # the relative rounding of the basis functions and the sums


class Terms(NamedTuple):
    """The averages over the prior in bound = N² / (n·M + P)."""

    N: float
    M: float
    P: float


@dataclass(frozen=True)
class Certificate:
    """What a proof proves.

    Attributes
    ----------
    terms, energy
        <N> less its error, <M> and <P> plus theirs, and n<M> + <P>.
    error
        The share of the bound that was given up for the error of the quadrature.
    kept
        The share of the bound that is left once the steps in a model's values, as from
        rounding, are allowed for. It is 1 for a smooth model.
    sums
        The plain integrals, before they were divided by the mass.
    integrals
        How the quadrature went.
    pole
        A point (p,) at which a flux meets a pole of F. Nothing is then proved.
    """

    terms: Terms
    energy: float
    error: float
    kept: float
    sums: Sums
    integrals: Integrals
    pole: Array | None

    @property
    def bound(self) -> float:
        if not self.terms.N or self.pole is not None:
            return 0.0
        # N² can overflow or underflow where the bound itself does not.
        return self.terms.N / self.energy * self.terms.N

    @property
    def matrix(self) -> Array:
        """The bound t (N + Nᵀ) − t² (nM + P) on the error matrix, of trace `bound`."""
        gain = self.sums.N
        energy = self.sums.energy
        if not self.bound:
            return np.zeros_like(gain)
        t = gain.trace() / energy.trace()
        return (gain + gain.T - t * energy) * (self.bound / gain.trace())


@rough_slopes(False)
def gill_levit_bound(
    problem: Problem,
    proof: Proof,
    tol: float,
    *,
    matrix: bool = False,
) -> Certificate:
    """The bound of a proof on the problem's own parameters.

    For a proof on a curve, the problem comes from `curves.submodel`.

    Parameters
    ----------
    tol
        The relative error of the quadrature that is aimed at. The error that remains is
        taken off.
    matrix
        Whether to integrate every pair of fields, for the error matrix.
    """
    problem.require_regular()
    integrands = Integrands(problem, proof, matrix)
    allowance = partial(integrands.allowance, tol=tol)
    integrals = integrate(
        proof.psi.mesh,
        integrands.degree,
        integrands,
        allowance,
        integrands.breaks,
        problem.features.resolutions,
    )
    sums = integrands.sums(integrals.values)
    errors = integrands.sums(integrals.errors)
    lost_at_poles, pole = flux_at_poles(problem, proof, integrals.unsettled)

    potential = (max(sums.M.trace(), 0) + errors.M.trace()) * (1 + ROUNDING)
    kinetic = (sums.P.trace() + errors.P.trace()) * (1 + ROUNDING)
    mass = sums.mass + errors.mass
    # By Cauchy-Schwarz, an error δ in the targets moves ∫ β ψ Dψ by at most this.
    rounding = integrands.target_rounding * np.sqrt(mass) * np.sqrt(kinetic)
    plain_gain = sums.N.trace()
    gain = max(abs(plain_gain) - errors.N.trace() - rounding, 0) * (1 - lost_at_poles)
    with np.errstate(all="ignore"):
        averages = np.array([np.copysign(gain, plain_gain), potential, kinetic]) / mass
    terms = Terms(*averages.tolist())
    # At n = 0 an infinite M does not count.
    energy = (problem.n * terms.M if problem.n else 0) + terms.P
    if integrals.unreliable or not (np.isfinite(terms.N) and energy > 0):
        terms = terms._replace(N=0.0)

    if pole is not None:
        error = 1.0
    elif terms.N:
        share_of_gain = gain / plain_gain
        share_of_energy = sums.energy.trace() / (mass * energy)
        error = 1 - share_of_gain**2 * share_of_energy * (sums.mass / mass)
    else:
        # A bound of 0 is exact if N is 0 but for rounding. Otherwise all was lost.
        error = float(abs(plain_gain) > sums.least_gain)
    kept = _share_after_steps(problem.steps, terms.P / energy if terms.N else 0)
    terms = terms._replace(N=terms.N * kept**0.5)
    return Certificate(terms, float(energy), error, kept, sums, integrals, pole)


def _share_after_steps(steps: Steps, prior_share: float) -> float:
    """The share of a smooth model's bound that holds for the model with its steps.

    With normal data that are moved by δ standard errors, a change of measure gives the
    energy exp(δ²) (nM + (√P + δ√(nM))²). A fine staircase loses information, unless the
    prior is about as narrow as a stair, so it only adds to P.
    """
    data = 1 - prior_share
    prior = (prior_share**0.5 + steps.lone * data**0.5) ** 2
    return 1 / (exp(steps.lone**2) * (data + prior) + steps.fine**2 * prior_share)
