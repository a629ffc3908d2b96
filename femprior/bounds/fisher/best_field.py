"""The best field for a given prior: one symmetric positive definite solve in H(div).

    B = max over σ of 2N − ∫ s²/π

If ψ = √π is continuous, σ = ψ² w with w a Raviart-Thomas field, and nothing is divided by π. Otherwise σ
itself is that field, and it is 0 on every cell in which π may vanish.
"""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.bounds.priors.prior import Prior
from femprior.certificate.gill_levit import Certificate, gill_levit_bound
from femprior.certificate.proof import FluxField, Proof
from femprior.domains.locate import cell_of
from femprior.domains.mesh import Mesh, inset
from femprior.fem.adapt import entries
from femprior.fem.boundary_layers import LayeredDiscretisation, too_small
from femprior.fem.cellwise import INSET, interpolate, joined, read
from femprior.fem.element import lagrange, quadrature
from femprior.fem.estimate import Estimate
from femprior.fem.flux import Flux, FluxSpace
from femprior.fem.function import Function
from femprior.fem.sampled_operator import SampledOperator
from femprior.fem.samples import Samples
from femprior.problem.features import around

ORDER = {1: 10, 2: 7, 3: 4}  # of the flux
FINER = {1: 5, 2: 2, 3: 2}  # the order of ψ is so much higher
FIRST_ENTRIES = {
    1: 10**7,
    2: 25 * 10**5,
    3: 10**7,
}  # the order is lowered on a mesh that would pass this
FULL_TOL = {1: 1.0, 2: 1e-6, 3: 1e-4}  # and sooner for a looser tolerance than this
MOST_CELLS = {1: 5000, 2: 10_000, 3: 7000}  # at which refinement stops
LARGE = 20_000  # cells, beyond which the order may fall to 2
AIM = 0.7  # the share of tol for the field; the rest is for the quadrature
SAFETY = 2  # on the difference between two orders, which understates the error at a singularity
PLAINLY = 0.1  # of tol: with so little energy in its highest degrees, a flux needs no check by lower orders
FASTEST = 0.05  # the next change is trusted to be no smaller a share of the last one
EVEN = (
    0.1  # a cell is free of zeros if ψ stays above this share of its median there, ...
)
LOG_MISFIT = 0.02  # ... or if a polynomial follows log ψ this closely
MARGIN = 1e-6  # so near to a facet, a zero is the edge of the prior, which the facet is fitted to
CRUDE = 3  # a prior with jumps gets a lower order: along a curved one, high orders gain nothing
NEGLIGIBLE = 1e-30  # of the largest density: a cell that holds less is left out
SHUT_OUT = 4  # closing a cell costs about this many times its mass


@dataclass(frozen=True, eq=False)
class Weight:
    """√π on a mesh: the prior's own, or a continuous interpolant `psi` of it."""

    prior: Prior
    psi: Function
    floor: (
        Array | None
    )  # (cells,): what the prior's own ψ stays above; None for the interpolant
    closed: Array  # (cells,): where σ is 0

    @classmethod
    def on(cls, mesh: Mesh, order: int, prior: Prior, continuous: bool) -> "Weight":
        psi = interpolate(mesh, order, prior.root)
        highest = np.abs(psi.values).max(axis=1)
        closed = highest**2 <= NEGLIGIBLE * highest.max() ** 2
        if (
            problem := prior.density.problem
        ).n and problem.poles.size:  # no flux can pass a pole of F
            closed[
                cell_of(mesh, around(mesh, problem.poles).reshape(mesh.dimension, -1))
            ] = True
        if not continuous:
            floor = _floor(mesh, order, prior) * ~closed
            # A node that falls on a pole of π reads 0, which would block the flux.
            usual = np.median(psi.values, axis=1, keepdims=True)
            values = np.where(psi.values < floor[:, None], usual, psi.values)
            return cls(prior, replace(psi, values=values), floor, floor == 0)
        return cls(prior, joined(psi), None, closed)

    def __call__(self, samples: Samples) -> tuple[Array, Array, Array | None]:
        """ψ, and the factors of D = a div w + g·w and V = a w for the Raviart-Thomas field w: a and g."""
        is_open = ~self.closed[samples.cells]
        if self.floor is not None:
            psi = self.root(samples)
            return psi, is_open / np.where(is_open, psi, 1), None
        psi, slope = (
            at(self.psi.order, self.psi.values.T)
            for at in (samples.value, samples.slope)
        )
        return (
            psi,
            is_open * psi,
            2 * is_open * np.einsum("abqc,aqc->bqc", samples.inverse, slope),
        )

    def root(self, samples: Samples) -> Array:
        """The prior's own ψ."""
        assert self.floor is not None
        return np.maximum(
            samples.shaped(self.prior.root(samples.points, samples.roots)),
            self.floor[samples.cells],
        )

    def proof(self, flux: Flux) -> Proof:
        return Proof(
            self.psi,
            FluxField(
                Flux(flux.order, flux.nodal * ~self.closed), weighted=self.floor is None
            ),
        )


@dataclass(frozen=True, eq=False)
class Pass:
    weight: Weight
    flux: Flux
    unknowns: int
    misfit: float  # ∫|ψ² − π|
    value: float  # the bound by the plain rule, unchecked
    estimate: Estimate
    jumps: Array
    checked: Certificate | None = None

    @property
    def score(self) -> float:
        return -self.estimate.errors.sum()


def best_field(
    setting: FluxForm, prior: Prior, continuous: bool, tol: float
) -> tuple[Certificate, Pass, float]:
    """The certificate of the best fields, the last pass, and its relative distance from the limit."""
    p, order = prior.mesh.dimension, ORDER[prior.mesh.dimension]
    share = (1 if continuous or p == 1 else CRUDE) * max(tol / FULL_TOL[p], 1) ** 0.25
    while (
        order > 3 - (prior.mesh.size > LARGE)
        and p * entries(prior.mesh.size, p, order) > FIRST_ENTRIES[p] / share
    ):
        order -= 1
    plan = LayeredDiscretisation(
        prior.mesh,
        order,
        setting.break_indicator,
        max(MOST_CELLS[p], 2 * prior.mesh.size),
    )
    aim = AIM * tol

    def solve(plan: LayeredDiscretisation) -> Pass:
        found = _solve(setting, prior, continuous, aim, plan)
        return _checked(setting, found, aim) if found.score >= -1 else found

    last = plan.run(solve)[0]
    last = last if last.checked else _checked(setting, last, aim)
    assert last.checked is not None
    return last.checked, last, -last.score * aim


def _checked(setting: FluxForm, found: Pass, tol: float) -> Pass:
    """The pass with its certificate. A field that was blind to a jump of F or β is not yet the best."""
    weight, errors, missed = (
        found.weight,
        found.estimate.errors,
        max(1, -found.score) * tol,
    )
    root = (
        None if weight.floor is None or weight.prior.density.resolved else weight.root
    )
    checked = gill_levit_bound(
        setting.problem, weight.proof(found.flux), missed / 11, matrix=True, root=root
    )
    bound, pieces = checked.bound * checked.sums.mass, checked.integrals.pieces
    blind = abs(bound - found.value) / max(bound, found.value, TINY) - 2 * checked.error
    if blind > missed and pieces is not None:
        errors = errors + blind / tol * np.bincount(
            pieces.cells, None, len(errors)
        ) / len(pieces.cells)
    return replace(
        found, estimate=Estimate(errors, found.estimate.decay), checked=checked
    )


def _degree(plan: LayeredDiscretisation) -> int:
    return 2 * plan.order + {1: 12, 2: 6, 3: 3}[plan.mesh.dimension]


def _solve(
    setting: FluxForm,
    prior: Prior,
    continuous: bool,
    tol: float,
    plan: LayeredDiscretisation,
) -> Pass:
    """Solve at the plan's order and at lower ones; the changes' energies foretell each cell's error."""
    mesh, order = plan.mesh, plan.order
    weight = Weight.on(mesh, order + FINER[mesh.dimension], prior, continuous)
    samples = Samples(mesh, quadrature(mesh.dimension, _degree(plan)), slice(None))
    (psi, scale, drift), root = weight(samples), np.sqrt(samples.weights)
    operator = setting.operator(
        samples, scale * root, None if drift is None else drift * root
    )

    def best(own_order: int) -> tuple[Array, Flux, int]:
        space = FluxSpace(mesh, own_order, weight.closed)
        rows = SampledOperator(space, operator, space.table(samples))
        x = rows.least_squares(setting.load(rows, samples, psi * root))
        return rows @ x, space.field(rows.original(x)), x.size

    lag, (values, flux, unknowns) = 1 + (order > 5), best(order)
    value = float((values**2).sum())
    highest = np.einsum(
        "rsqc,ksqc->cqrk", operator, samples.value(order, flux.beyond(order - lag))
    )
    change = (highest**2).sum(axis=(1, 2, 3)) / (value + TINY)
    if SAFETY * change.sum() > PLAINLY * tol:
        lower = [best(max(order - steps * lag, 1))[0] for steps in (2, 1)]
        before, change = (np.diff([*lower, values], axis=0) ** 2).sum(
            axis=(2, 3, 4)
        ) / (value + TINY)
        change *= np.clip(2 * change / np.maximum(before, change + TINY), FASTEST, 1)
    density = samples.shaped(prior.inside(samples.points, samples.roots))
    misfit, mass = (
        (a * samples.weights).sum(axis=0) for a in (np.abs(psi**2 - density), density)
    )
    errors = SAFETY * change + misfit + SHUT_OUT * mass * weight.closed
    estimate = Estimate(errors / tol, np.ones(mesh.size))
    return Pass(
        weight, flux, unknowns, float(misfit.sum()), value, estimate, np.empty(0, int)
    )


def _floor(mesh: Mesh, order: int, prior: Prior) -> Array:
    """A value that ψ stays above in each cell, or 0 where π may have a zero.

    There ∫σ²/π can be infinite while a rule returns a number.
    """
    p = mesh.dimension
    element, between = lagrange(p, order), quadrature(p, 2 * order).points
    nodes = inset(element.nodes, MARGIN if p > 1 else INSET)
    at_nodes, elsewhere = (
        read(mesh, prior.root, points)[1] for points in (nodes, between)
    )
    least = elsewhere.min(axis=1)
    # At a pole of π the cells are so small that a node may fall on it, and read 0.
    pole = too_small(mesh) & (least**2 * prior.density.problem.domain.measure > 1)
    least = np.where(pole, least, np.minimum(at_nodes.min(axis=1), least))
    guess = Function(mesh, order, np.log(at_nodes + TINY)).at(between)
    follows = np.abs(guess - np.log(elsewhere + TINY)).max(axis=1) < LOG_MISFIT
    even = (
        EVEN**3 if prior.density.resolved else EVEN
    )  # a polynomial hides less between the points
    return EVEN * least * (follows | (least > even * np.median(elsewhere, axis=1)))
