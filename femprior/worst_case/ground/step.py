"""One pass: the ground state on one space, its certified bound and its error."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.certificate.gill_levit import Certificate, gill_levit_bound
from femprior.certificate.proof import LagrangeField, Proof
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.fem.eigen import Eigenpair
from femprior.fem.estimate import Estimate
from femprior.fem.function import Function
from femprior.fem.ground import continued, ground_state
from femprior.fem.hp import HpDiscretisation
from femprior.fem.samples import Pieces
from femprior.fem.space import Space
from femprior.numerics.lobpcg import Accuracy
from femprior.worst_case.ground.hamiltonian import Hamiltonian
from femprior.worst_case.ground.indicators import Residuals, Spectra
from femprior.worst_case.ground.kernel import Assembled, Discrete

# Shares of the tolerance. The mesh has the rest.
EIGEN_SHARE, QUADRATURE_SHARE = 0.1, 0.15
SWAY = 4  # times the relative range of Σ v_j·∇β_j: the bound's error over the state's, at worst
VISIBLE = 1e-11  # the prior is resolved on the energy above the potential's floor, down to this share of all
REASSEMBLIES = 2  # with the pieces that the check of the quadrature needed
RIVALS = 4  # other wells that are examined, lowest first, ...
CLEAR_LEAD = 0.1  # ... until one is higher by this share of the energy above the floor
ROUGH_LEAD = 0.03  # beyond this share, no stalled iteration could have hidden a tie
LESSER = 0.7  # at a peak lower than this, a state counts the errors of that well less than half
NOISE = 1e-3  # of its peak: a state below this may be the eigensolver's noise
SLOW_SAFETY = 1.5  # on a collapsing state's error, which is taken to fall like 1/order
CORE = (
    0.1  # the share of the cells, those with most of that state, that are blamed for it
)


@dataclass(frozen=True)
class Pass:
    """`error` is the bound's, relative; `estimate` is in shares of the tolerance, for the adaptive loop.

    `noise` is the quadrature's doubt, in the same shares, if it failed to get that within its allowance.
    """

    plan: HpDiscretisation
    nodal: Array
    field: LagrangeField
    state: Eigenpair
    certificate: Certificate
    estimate: Estimate
    error: float
    noise: float

    @property
    def proof(self) -> Proof:
        """The state and the field on all of Θ."""
        mesh, kept = self.plan.whole[0], self.plan.kept

        def extended(nodal: Array) -> Array:
            if kept.all():
                return nodal
            values = np.zeros((*nodal.shape[:-1], mesh.size))
            values[..., kept] = nodal
            return values

        field = (
            replace(self.field, values=extended(self.field.values))
            if self.field.order
            else self.field
        )
        return Proof(Function(mesh, self.plan.order, extended(self.nodal).T), field)

    def judged_by(self, factor: float) -> "Pass":
        """The same pass, for a tolerance so many times its own."""
        estimate = self.estimate
        return replace(
            self,
            estimate=Estimate(
                estimate.errors / factor, estimate.decay, estimate.truncation / factor
            ),
        )

    @property
    def score(self) -> float:
        return self.certificate.bound

    @property
    def jumps(self) -> Array:
        return self.certificate.integrals.jumps


@dataclass(frozen=True)
class _Goal:
    tol: float
    solver: str
    last: bool
    ceiling: float = np.inf  # a state of higher energy need only be found roughly


class _Eigenpair:
    """The lowest state of the assembled operator."""

    def __init__(
        self,
        discrete: Discrete,
        tol: float,
        goal: _Goal,
        pieces: Pieces | None = None,
        start: Eigenpair | None = None,
    ) -> None:
        operator, self.space = discrete.operator, discrete.space
        if not self.space.size:
            raise InputError(
                f"At order {discrete.order} every node of this mesh lies on the boundary, where the prior "
                "vanishes. Raise the order, or let femprior refine the mesh (adapt=True)."
            )
        assembled = Assembled(discrete, pieces)
        solver = (
            "direct" if goal.solver == "auto" and not operator.elliptic else goal.solver
        )
        forms = assembled.energy, assembled.mass, assembled.lows - assembled.floor
        wanted = Accuracy(
            EIGEN_SHARE * tol, _sway(discrete), goal.ceiling - assembled.floor
        )
        warm = start and solver == "auto" and continued(*forms, wanted, start)
        self.state = warm or ground_state(*forms, assembled.tensor, wanted, solver)
        self.psi, self.energy = (
            self.space.gather(self.state.x),
            assembled.floor + self.state.value,
        )
        del assembled.energy
        self.spectra = Spectra(discrete, assembled, self.psi, self.energy)


def _sway(discrete: Discrete) -> float:
    """How much, from 0 to 1, the bound feels the state's error at first order. It does so where N varies."""
    problem = discrete.operator.problem
    if problem.direction is None or problem.linear_targets is None:
        return float(problem.direction is not None)
    if discrete.nodal is None:
        return 0.0
    N = np.tensordot(problem.linear_targets, discrete.nodal, 2)
    spread, least = SWAY * np.ptp(N), np.abs(N).min()
    return float(spread / least) if spread < least else 1.0


class _Examined:
    """The lowest state on a space, its certificate, and its energy's error by cell and from `misplaced` V."""

    def __init__(
        self,
        discrete: Discrete,
        plan: HpDiscretisation,
        cells: Array | slice,
        goal: _Goal,
        start: Eigenpair | None = None,
    ) -> None:
        operator, tol, pieces = discrete.operator, goal.tol, None
        for _ in range(1 + REASSEMBLIES):
            # What an iteration leaves lies in the highest degrees, and would pass for the mesh's error.
            self.pair = pair = _Eigenpair(
                discrete, tol / (1 if goal.last else 10), goal, pieces, start
            )
            estimate, excess = (
                _estimate(pair, plan.exponents[cells], goal),
                pair.state.value,
            )
            deserved = (
                tol
                if goal.last
                else max(tol, min(estimate.errors.sum() / excess, 0.01))
            )
            proof = Proof(
                Function(discrete.space.mesh, discrete.order, pair.psi.T),
                discrete.interpolant,
            )
            residuals = Residuals(operator.problem.n, discrete.space.mesh.size)
            certificate = gill_levit_bound(
                operator.problem, proof, QUADRATURE_SHARE * deserved, observer=residuals
            )
            self.certificate, integrals = certificate, certificate.integrals
            self.energy = certificate.energy - operator.tilt * certificate.terms.N
            drift = (
                operator.problem.n * integrals.corrections[-2]
                if pieces is None
                else abs(self.energy - pair.energy)
            )
            # The state is that of a slightly wrong potential, which costs at second order if it has a gap.
            self.misplaced: float = (
                drift * min(drift / excess, 1) if operator.elliptic else drift
            )
            self.noise = (
                certificate.error * certificate.energy * (certificate.error > deserved)
            )
            harmless = max(EIGEN_SHARE * deserved * excess, self.noise)
            if integrals.pieces is None or self.misplaced <= harmless:
                break
            pieces = integrals.pieces
        estimate, leaks = (
            pair.spectra.with_unseen(estimate, residuals, integrals.jumps),
            pair.spectra.leaks(plan),
        )
        self.errors, self.decay, self.leaks = (
            estimate.errors + leaks,
            estimate.decay,
            leaks,
        )


def solve_on(
    operator: Hamiltonian,
    plan: HpDiscretisation,
    tol: float,
    solver: str,
    *,
    last: bool = False,
    start: Eigenpair | None = None,
) -> Pass:
    """The pass on a plan's mesh. Unless it is the `last`, integrals are only as exact as the mesh deserves.

    `start` is the state of a similar operator on the same plan.
    """
    goal = _Goal(tol, solver, last)
    own = _Examined(Discrete(operator, plan.space), plan, slice(None), goal, start)
    pair, certificate, energy = own.pair, own.certificate, own.certificate.energy
    errors, decay, leaks = own.errors, own.decay, own.leaks
    allowed = (1 - EIGEN_SHARE - QUADRATURE_SHARE) * min(
        tol * energy, max(tol * pair.state.value, VISIBLE * energy)
    )
    if operator.elliptic and (last or errors.sum() <= allowed):
        for cells, rival in _rivals(own, plan, goal):
            decay[cells] = np.where(
                rival.errors > errors[cells], rival.decay, decay[cells]
            )
            errors[cells] += rival.errors
            leaks[cells] += rival.truncation
    error = min(
        (errors.sum() + own.misplaced + pair.state.error) / energy + certificate.error,
        1.0,
    )
    return Pass(
        plan,
        pair.psi / np.sqrt(certificate.sums.mass),
        pair.spectra.discrete.interpolant,
        pair.state,
        certificate,
        Estimate(errors / allowed, decay, leaks / allowed),
        error,
        own.noise / (tol * energy),
    )


def _rivals(
    own: _Examined, plan: HpDiscretisation, goal: _Goal
) -> Iterator[tuple[Array, Estimate]]:
    """Other wells that would be lower if their cells were finer, and by how much.

    The state is too small there to show their errors, so each is solved by itself.
    """
    sizes, operator = (
        np.abs(own.pair.psi).max(axis=0),
        own.pair.spectra.discrete.operator,
    )
    peaks = _lesser_peaks(plan.mesh, sizes) & (
        own.pair.spectra.assembled.lows < own.energy
    )
    region = sizes <= min(
        2 * sizes[peaks].max(initial=0) + NOISE * sizes.max(), LESSER * sizes.max()
    )
    goal = replace(
        goal, last=False, ceiling=own.energy + ROUGH_LEAD * own.pair.state.value
    )
    for _ in range(RIVALS):
        cells = np.flatnonzero(region)
        if (
            not peaks[cells].any()
            or not (space := Space(plan.mesh.part(cells), plan.order)).size
        ):
            return
        rival = _Examined(Discrete(operator, space), plan, cells, goal)
        total = rival.errors.sum()
        if (deficit := own.energy - rival.energy + total) > 0:
            share = deficit / total if np.isfinite(total) else 1
            yield (
                cells,
                Estimate(share * rival.errors, rival.decay, share * rival.leaks),
            )
        if -deficit > CLEAR_LEAD * own.pair.state.value:
            return
        taken = np.abs(rival.pair.psi).max(axis=0)
        region[cells[taken > 0.05 * taken.max()]] = False


def _lesser_peaks(mesh: Mesh, sizes: Array) -> Array:
    """Which cells hold a local maximum of a state's size (cells,) that is well below the greatest."""
    around = np.zeros(mesh.points.shape[1])
    for vertices in mesh.cells:
        np.maximum.at(around, vertices, sizes)
    return (sizes >= around.take(mesh.cells).max(axis=0)) & (
        sizes < LESSER * sizes.max()
    )


def _estimate(pair: _Eigenpair, exponents: Array, goal: _Goal) -> Estimate:
    """The energy's error. Where the state's own spectrum cannot tell, another order on the same mesh does."""
    operator, mesh, order = (
        pair.spectra.discrete.operator,
        pair.space.mesh,
        pair.space.order,
    )
    if operator.elliptic and order > 1:
        return pair.spectra.estimate(exponents)
    space = Space(mesh, order - 1 if order > 1 else 2)
    if not space.size:
        return Estimate(
            np.full(mesh.size, pair.state.value / mesh.size), np.ones(mesh.size)
        )
    other = _Eigenpair(
        Discrete(operator, space), max(goal.tol, 1e-6), replace(goal, ceiling=np.inf)
    )
    gap = abs(other.energy - pair.energy)
    if operator.elliptic:
        shares, rest = other.spectra.total[-1], other.spectra.estimate(exponents).errors
        return Estimate(
            gap * shares / (shares.sum() + 1e-300) + rest, np.ones(mesh.size)
        )
    shares = pair.spectra.mass.sum(axis=0)
    shares *= shares >= np.quantile(shares, 1 - CORE)
    return Estimate(
        SLOW_SAFETY * max(order, 2) * gap * shares / shares.sum(), np.ones(mesh.size)
    )
