"""One pass: the ground state on one space, its certified bound and its error."""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.fem.adapt import Plan
from femprior.fem.eigen import State
from femprior.fem.estimate import Estimate
from femprior.fem.function import Function
from femprior.fem.ground import continued, ground_state
from femprior.fem.samples import Pieces
from femprior.fem.space import Space
from femprior.worst_case.ground.certify import Certificate, certify
from femprior.worst_case.ground.error import Spectra
from femprior.worst_case.ground.operator import Assembled, Discrete, Operator

# Shares of the tolerance. The mesh has the rest.
EIGEN_SHARE, QUADRATURE_SHARE = 0.1, 0.15
VISIBLE = 1e-11  # the prior is resolved on the energy above the potential's floor, down to this share of all
REASSEMBLIES = 2  # with the pieces that the check of the quadrature needed
SLOW_SAFETY = 2.0  # a collapsing state's error falls at least like 1/order: doubling the order halves it


@dataclass(frozen=True)
class Pass:
    """`error` is the bound's, relative; `estimate` is in shares of the tolerance, as the adaptive loop wants."""

    plan: Plan
    nodal: Array
    state: State
    certificate: Certificate
    estimate: Estimate
    error: float

    @property
    def psi(self) -> Function:
        """The state on all of Θ."""
        mesh, kept = self.plan.whole[0], self.plan.kept
        if kept.all():
            return Function(mesh, self.plan.order, self.nodal.T)
        values = np.zeros((mesh.size, len(self.nodal)))
        values[kept] = self.nodal.T
        return Function(mesh, self.plan.order, values)

    def judged_by(self, factor: float) -> "Pass":
        """The same pass, for a tolerance so many times larger."""
        return replace(self, estimate=Estimate(self.estimate.errors / factor, self.estimate.decay))

    @property
    def score(self) -> float:
        return self.certificate.bound

    @property
    def jumps(self) -> Array:
        return self.certificate.jumps


class _Eigenpair:
    """The lowest state of the assembled operator."""

    def __init__(
        self,
        discrete: Discrete,
        tol: float,
        solver: str,
        pieces: Pieces | None = None,
        start: State | None = None,
    ) -> None:
        operator, self.space = discrete.operator, discrete.space
        if not self.space.size:
            raise InputError(
                f"At order {discrete.order} every node of this mesh lies on the boundary, where the prior "
                "vanishes. Raise the order, or let femprior refine the mesh (adapt=True)."
            )
        assembled = Assembled(discrete, pieces)
        solver = "direct" if solver == "auto" and not operator.elliptic else solver
        # Where N varies, the bound feels the state's error at first order.
        steady = operator.problem.direction is None or (
            discrete.constant is not None and operator.problem.linear_targets is not None
        )
        lows = assembled.lows - assembled.floor
        forms, tol = (assembled.energy, assembled.mass, lows), EIGEN_SHARE * tol
        warm = start and solver == "auto" and continued(*forms, 0.3 * tol if steady else tol**2, start)
        self.state = warm or ground_state(*forms, tol, solver, not steady)
        self.psi, self.energy = self.space.gather(self.state.x), assembled.floor + self.state.value
        del assembled.energy
        self.spectra = Spectra(discrete, assembled, self.psi, self.energy)


def solve_on(
    operator: Operator, plan: Plan, tol: float, solver: str, *, last: bool = False, start: State | None = None
) -> Pass:
    """The pass on a plan's mesh. Unless it is the `last`, integrals are only as exact as the mesh deserves.

    `start` is the state of a similar operator on the same plan.
    """
    discrete, pieces = Discrete(operator, plan.space), None
    for _ in range(1 + REASSEMBLIES):
        pair = _Eigenpair(discrete, tol, solver, pieces, start)
        estimate, excess = _estimate(pair, plan, tol, solver), pair.state.value
        coarseness = 0 if last else min(estimate.errors.sum() / excess, 0.01)
        kinetic = pair.spectra.kinetic.sum()
        certificate = certify(discrete, pair.psi, kinetic, QUADRATURE_SHARE * max(tol, coarseness))
        energy, drift = certificate.energy, certificate.drift
        if pieces is not None:
            drift = abs(energy - operator.tilt * certificate.terms.N - pair.energy)
        # The state is that of a slightly wrong potential, which costs at second order if it has a gap.
        misplaced = drift * min(drift / excess, 1) if operator.elliptic else drift
        if certificate.pieces is None or misplaced <= EIGEN_SHARE * max(tol, coarseness) * excess:
            break
        pieces = certificate.pieces
    allowed = (1 - EIGEN_SHARE - QUADRATURE_SHARE) * min(tol * energy, max(tol * excess, VISIBLE * energy))
    if operator.elliptic:
        estimate = pair.spectra.with_residuals(estimate, certificate.residuals)
    leaks = pair.spectra.leaks(plan)
    error = min((estimate.errors.sum() + leaks.sum() + misplaced) / energy + certificate.doubt, 1.0)
    shares = Estimate((estimate.errors + leaks) / allowed, estimate.decay, leaks / allowed)
    return Pass(plan, pair.psi, pair.state, certificate, shares, error)


def _estimate(pair: _Eigenpair, plan: Plan, tol: float, solver: str) -> Estimate:
    """The energy's error. Where the state's own spectrum cannot tell, another order on the same mesh does."""
    operator, mesh, order = pair.spectra.discrete.operator, plan.mesh, plan.order
    if operator.elliptic and order > 1:
        return pair.spectra.estimate(plan.exponents)
    space = Space(mesh, order // 2 if order > 1 else 2)
    if not space.size:
        return Estimate(np.full(mesh.size, pair.state.value / mesh.size), np.ones(mesh.size))
    other = _Eigenpair(Discrete(operator, space), max(tol, 1e-6), solver)
    gap = abs(other.energy - pair.energy)
    if operator.elliptic:
        shares, rest = other.spectra.total[-1], other.spectra.estimate(plan.exponents).errors
        return Estimate(gap * shares / (shares.sum() + 1e-300) + rest, np.ones(mesh.size))
    shares = pair.spectra.mass.sum(axis=0)
    return Estimate(SLOW_SAFETY * (1 + (order == 1)) * gap * shares / shares.sum(), np.ones(mesh.size))
