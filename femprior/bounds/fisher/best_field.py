"""The best field for a given prior: one symmetric positive definite solve in H(div).

    B = max over σ of 2N − ∫ s²/π

with N and s as in `flux_form`. If ψ = √π is continuous, σ = ψ²w for a Raviart-Thomas
field w, and nothing is divided by π. Otherwise σ itself is that field, and it is 0 on
every cell in which π may vanish.
"""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.bounds.fisher.steps import RefinementStep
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

# By dimension: the order of the flux, how much higher that of ψ is, how far the degree
# of the quadrature passes twice the first, and the cells at which refinement stops.
ORDER = {1: 10, 2: 7, 3: 4}
EXTRA_PRIOR_ORDER = {1: 5, 2: 2, 3: 2}
EXTRA_DEGREE = {1: 12, 2: 6, 3: 3}
MOST_CELLS = {1: 5000, 2: 10_000, 3: 7000}
# By dimension: the most matrix entries on the first mesh, and the tolerance that is
# worth so many.
MOST_ENTRIES = {1: 10**7, 2: 25 * 10**5, 3: 10**7}
REFERENCE_TOL = {1: 1.0, 2: 1e-6, 3: 1e-4}
# The share of tol that goes to the field. The rest is for the quadrature.
FIELD_SHARE = 0.7
# The difference between two orders understates the error at a singularity.
SAFETY = 2
# A cell whose density stays below this share of the largest carries no flux.
NEGLIGIBLE_DENSITY = 1e-30
# A cell without flux costs the bound about this many times its mass.
CLOSED_CELL_COST = 4
# ψ is taken to have no zero in a cell if it stays above this share of its median, or if
# a polynomial follows log ψ this closely.
LEAST_SHARE = 0.1
LOG_TOL = 0.02
# A zero this near to a facet is the edge of the support, to which the facet was fitted.
FACET_MARGIN = 1e-6


@dataclass(frozen=True, eq=False)
class DiscretePrior:
    """ψ = √π on a mesh.

    Attributes
    ----------
    psi
        The interpolant. If it is continuous, it takes the place of the prior's own ψ.
    lower_limits
        What the prior's own ψ stays above in each cell; None if `psi` is continuous.
    closed
        Whether σ is 0 in each cell.
    """

    prior: Prior
    psi: Function
    lower_limits: Array | None
    closed: Array

    @classmethod
    def on(
        cls, mesh: Mesh, order: int, prior: Prior, continuous: bool
    ) -> "DiscretePrior":
        psi = interpolate(mesh, order, prior.root)
        highest = np.abs(psi.values).max(axis=1)
        closed = highest**2 <= NEGLIGIBLE_DENSITY * highest.max() ** 2
        problem = prior.density.problem
        if problem.n and problem.poles.size:
            # No flux can pass a pole of F.
            beside_poles = around(mesh, problem.poles).reshape(mesh.dimension, -1)
            closed[cell_of(mesh, beside_poles)] = True
        if continuous:
            return cls(prior, joined(psi), None, closed)
        limits = _lower_limits(mesh, order, prior) * ~closed
        # A node that falls on a pole of π reads 0, which would block the flux.
        median = np.median(psi.values, axis=1, keepdims=True)
        values = np.where(psi.values < limits[:, None], median, psi.values)
        return cls(prior, replace(psi, values=values), limits, limits == 0)

    def coefficients(self, samples: Samples) -> tuple[Array, Array, Array | None]:
        """ψ, a and g, such that σ/ψ = aw and (div σ)/ψ = a div w + g·w."""
        is_open = ~self.closed[samples.cells]
        if self.lower_limits is not None:
            psi = self.exact_root(samples)
            return psi, is_open / np.where(is_open, psi, 1), None
        psi = samples.value(self.psi.order, self.psi.values.T)
        slope = samples.slope(self.psi.order, self.psi.values.T)
        gradient = np.einsum("abqc,aqc->bqc", samples.inverse, slope)
        return psi, is_open * psi, 2 * is_open * gradient

    def exact_root(self, samples: Samples) -> Array:
        """The prior's own ψ."""
        assert self.lower_limits is not None
        psi = samples.shaped(self.prior.root(samples.points, samples.roots))
        return np.maximum(psi, self.lower_limits[samples.cells])


@dataclass(frozen=True, eq=False)
class FluxSolution(RefinementStep):
    """The best flux on one mesh."""

    prior: DiscretePrior
    flux: Flux
    unknowns: int
    density_error: float  # ∫|ψ² − π|
    value: float  # the bound by the solver's own quadrature, which proves nothing
    certificate: Certificate | None = None

    @property
    def proof(self) -> Proof:
        flux = Flux(self.flux.order, self.flux.nodal * ~self.prior.closed)
        weighted = self.prior.lower_limits is None
        return Proof(self.prior.psi, FluxField(flux, weighted=weighted))


def best_field(
    form: FluxForm, prior: Prior, continuous: bool, tol: float
) -> tuple[FluxSolution, Certificate, float]:
    """The best flux, its certificate, and its relative distance from the optimum."""
    mesh = prior.mesh
    order = _affordable_order(mesh, continuous, tol)
    most_cells = max(MOST_CELLS[mesh.dimension], 2 * mesh.size)
    aim = FIELD_SHARE * tol

    def step(plan: LayeredDiscretisation) -> FluxSolution:
        solution = _solve(form, prior, continuous, aim, plan)
        return _certified(form, solution, aim) if solution.error <= 1 else solution

    last = LayeredDiscretisation(mesh, order, form.break_indicator, most_cells).run(
        step
    )[0]
    if last.certificate is None:
        last = _certified(form, last, aim)
    assert last.certificate is not None
    return last, last.certificate, last.error * aim


def _affordable_order(mesh: Mesh, continuous: bool, tol: float) -> int:
    p = mesh.dimension
    # High orders gain nothing along a curved jump of the prior.
    jump_factor = 1 if continuous or p == 1 else 3
    loose_tol_factor = max(tol / REFERENCE_TOL[p], 1) ** 0.25
    most_entries = MOST_ENTRIES[p] / (jump_factor * loose_tol_factor)
    lowest = 2 if mesh.size > 20_000 else 3
    order = ORDER[p]
    while order > lowest and p * entries(mesh.size, p, order) > most_entries:
        order -= 1
    return order


def _solve(
    form: FluxForm,
    prior: Prior,
    continuous: bool,
    tol: float,
    plan: LayeredDiscretisation,
) -> FluxSolution:
    """Solve on one mesh, and estimate each cell's error hierarchically."""
    mesh = plan.mesh
    order = plan.order
    p = mesh.dimension
    discrete = DiscretePrior.on(mesh, order + EXTRA_PRIOR_ORDER[p], prior, continuous)
    samples = Samples(mesh, quadrature(p, 2 * order + EXTRA_DEGREE[p]), slice(None))
    psi, scale, gradient = discrete.coefficients(samples)
    root_weights = np.sqrt(samples.weights)
    if gradient is not None:
        gradient = gradient * root_weights
    operator = form.operator(samples, scale * root_weights, gradient)

    def solve_at(own_order: int) -> tuple[Array, Flux, int]:
        """The terms whose squares sum to ∫s²/π, the flux, and its unknowns."""
        space = FluxSpace(mesh, own_order, discrete.closed)
        rows = SampledOperator(space, operator, space.table(samples))
        x = rows.least_squares(form.load(rows, samples, psi * root_weights))
        return rows @ x, space.field(rows.original(x)), x.size

    terms, flux, unknowns = solve_at(order)
    value = float((terms**2).sum())

    def relative_energy(difference: Array) -> Array:
        return (difference**2).sum(axis=(1, 2, 3)) / (value + TINY)

    # The energy in the highest degrees is the first estimate. Unless it is well below
    # tol, solutions at two lower orders show how fast the changes decay.
    stride = 2 if order > 5 else 1
    highest = samples.value(order, flux.beyond(order - stride))
    change = relative_energy(np.einsum("rsqc,ksqc->cqrk", operator, highest))
    if SAFETY * change.sum() > tol / 10:
        lower = solve_at(max(order - stride, 1))[0]
        lowest = solve_at(max(order - 2 * stride, 1))[0]
        change = relative_energy(terms - lower)
        decay = change / np.maximum(relative_energy(lower - lowest), change + TINY)
        # The next change is taken to decay half as fast, and by a factor 20 at most.
        change *= np.clip(2 * decay, 1 / 20, 1)

    density = samples.shaped(prior.inside(samples.points, samples.roots))
    density_errors = (np.abs(psi**2 - density) * samples.weights).sum(axis=0)
    closed_masses = (density * samples.weights).sum(axis=0) * discrete.closed
    errors = SAFETY * change + density_errors + CLOSED_CELL_COST * closed_masses
    estimate = Estimate(errors / tol, np.ones(mesh.size))
    density_error = float(density_errors.sum())
    return FluxSolution(estimate, discrete, flux, unknowns, density_error, value)


def _certified(form: FluxForm, solution: FluxSolution, tol: float) -> FluxSolution:
    """The solution with its certificate.

    If the two disagree, the solver's quadrature has missed a jump of F or β. The cells
    that the certificate had to subdivide then get the difference as their error.
    """
    discrete = solution.prior
    is_polynomial = (
        discrete.lower_limits is None or discrete.prior.density.is_piecewise_polynomial
    )
    accuracy = max(1, solution.error) * tol
    certificate = gill_levit_bound(
        form.problem,
        solution.proof,
        accuracy / 11,
        matrix=True,
        root=None if is_polynomial else discrete.exact_root,
    )
    bound = certificate.bound * certificate.sums.mass
    difference = abs(bound - solution.value) / max(bound, solution.value, TINY)
    unexplained = difference - 2 * certificate.error
    errors = solution.estimate.errors
    pieces = certificate.integrals.pieces
    if unexplained > accuracy and pieces is not None:
        shares = np.bincount(pieces.cells, minlength=len(errors)) / len(pieces.cells)
        errors = errors + unexplained / tol * shares
    estimate = Estimate(errors, solution.estimate.decay)
    return replace(solution, estimate=estimate, certificate=certificate)


def _lower_limits(mesh: Mesh, order: int, prior: Prior) -> Array:
    """A value that ψ stays above in each cell, or 0 where π may have a zero.

    At a zero ∫σ²/π can be infinite while a quadrature returns a number.
    """
    p = mesh.dimension
    nodes = inset(lagrange(p, order).nodes, FACET_MARGIN if p > 1 else INSET)
    check_points = quadrature(p, 2 * order).points
    at_nodes = read(mesh, prior.root, nodes)[1]
    at_checks = read(mesh, prior.root, check_points)[1]
    least = at_checks.min(axis=1)
    # At a pole of π the cells are so small that a node may fall on it, and read 0.
    at_pole = too_small(mesh) & (least**2 * prior.domain.measure > 1)
    least = np.where(at_pole, least, np.minimum(at_nodes.min(axis=1), least))

    log_psi = Function(mesh, order, np.log(at_nodes + TINY))
    log_errors = np.abs(log_psi.at(check_points) - np.log(at_checks + TINY))
    has_smooth_log = log_errors.max(axis=1) < LOG_TOL
    # A polynomial hides less between the points.
    share = LEAST_SHARE**3 if prior.density.is_piecewise_polynomial else LEAST_SHARE
    is_level = least > share * np.median(at_checks, axis=1)
    return LEAST_SHARE * least * (has_smooth_log | is_level)
