"""The Ziv-Zakai bound: estimating is at least as hard as telling two values apart."""

import numpy as np
from numpy.polynomial import legendre

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Case, distance
from femprior.bounds.likelihood.error_probability import (
    from_fidelity,
    twice_error_probability,
)
from femprior.bounds.likelihood.monotone import MonotoneTarget
from femprior.bounds.likelihood.search import GRID_WIDTH, highest_peaks
from femprior.bounds.priors.density import PriorLike
from femprior.errors import InputError
from femprior.models.panels import (
    Integral,
    Panels,
    integrate,
    roughness,
    two_rule_error,
)
from femprior.problem import Problem
from femprior.result.answer import Answer
from femprior.threads import single_threaded

# The finest of these tolerances is taken for which an inner integral needs at most so
# many points. The last also serves where the error probability is only bounded.
TOLERANCES = (2e-8, 1e-6, 2e-5, 2e-4)
MOST_POINTS = 2000
# The nodes in a panel at the finest tolerance, and at the others.
FINE_NODES = 21
COARSE_NODES = 13
# An integral with more unconverged panels than this is left as it is.
MOST_PANELS = 32
# The most first panels of an inner integral. A feature that they miss weakens the
# bound. So many cells of a smooth prior share one.
FIRST_PANELS = 24
MOST_JUMPS = 128
CELLS_PER_PANEL = 4
# The prior's tails are left out where they could add only this share of the tolerance.
NEGLIGIBLE_TAIL = 1e-3
# The points per panel at which valleys are filled.
FILLING_POINTS = 512


@single_threaded
def ziv_zakai(problem: Problem, prior: PriorLike) -> Answer:
    """The Ziv-Zakai bound on the Bayes risk, with valley filling, at any n.

    It is ½ ∫ h VG(h) dh, where G(h) = ∫ min(π(θ), π(θ+h)) 2P_e(θ, θ+h) dθ. P_e is the
    least error probability of a test between two equally likely values, and VG(h) is
    the largest G(t) for t ≥ h.

    Parameters
    ----------
    problem : Problem
        It must have a model, one parameter and monotone targets. For a quantum state
        without a measurement, the bound covers every measurement.
    prior : field, scipy.stats distribution or Result
        A density, which need not be normalised.

    Returns
    -------
    Answer
        `bound` has had the `error` of the quadrature taken off.

    References
    ----------
    Ziv and Zakai, "Some lower bounds on signal parameter estimation".

    Bell, Steinberg, Ephraim and Van Trees, "Extended Ziv-Zakai lower bound for vector
    parameter estimation".

    Examples
    --------
    >>> import femprior as fp
    >>> mean = fp.Problem(fp.interval(-1, 1), model=fp.models.normal("x"))
    >>> round(fp.bounds.ziv_zakai(mean, 1).bound, 4)
    0.2086
    """
    has_model = isinstance(problem, Problem) and problem.model is not None
    if has_model and problem.dimension > 1:
        raise InputError(
            "ziv_zakai is for one parameter, and this problem has "
            f"{problem.dimension}. Use overlap."
        )
    case = Case.of(problem, prior, "ziv_zakai")
    if problem.domain.periodic.any():
        raise InputError(
            "ziv_zakai needs a monotone target, and a circle has none. Use overlap."
        )
    indices = range(len(problem.targets.names))
    parts = [_for_target(case, MonotoneTarget(case, index)) for index in indices]
    value, error = np.sum(parts, axis=0)
    return case.as_bound(value, error)


def _for_target(case: Case, target: MonotoneTarget) -> tuple[Array, Array]:
    """The double integral and its error, with the target itself as the parameter."""
    if len(target.vertices) < 2:  # it is constant wherever the prior has mass
        return np.zeros(()), np.zeros(())
    model = case.model
    point = model.parameters.samples[:, :1]
    only_bounded = (
        case.n > 0
        and model.classical
        and model.testing_affinity(point, point, case.n) is None
    )
    # The exact model gives the jumps, since a coarse one's noise would pass for more.
    jumps = case.jumps[:, :MOST_JUMPS]
    if only_bounded:
        integral = _DoubleIntegral(case.coarse, target, jumps)
        return integral.outer(TOLERANCES[-1], COARSE_NODES)
    integral = _DoubleIntegral(case, target, jumps)
    tol = integral.affordable_tol()
    nodes = FINE_NODES if tol == TOLERANCES[0] else COARSE_NODES
    value, error = integral.outer(tol, nodes)
    if error > 1e-5 * value:
        error = two_rule_error(value, integral.outer(tol, nodes - 1)[0], error)
    return value, error


class _DoubleIntegral:
    """G(h) = ∫ min(π(b), π(b + h)) 2P_e db for the target b, and ½ ∫ h VG(h) dh.

    Attributes
    ----------
    b_edges, h_edges
        Those of the first panels of the two integrals.
    span
        The length of the prior's support in b.
    scale
        The standard error of b, and at most `span`.
    evaluations
        The number of points at which the inner integrand has been evaluated.
    """

    def __init__(self, case: Case, target: MonotoneTarget, jumps: Array) -> None:
        self.case = case
        self.target = target
        self.evaluations = 0
        cells = len(target.vertices) - 1
        panels = cells if case.prior.has_breakpoints else cells // CELLS_PER_PANEL + 1
        chosen = np.linspace(0, cells, min(panels, FIRST_PANELS) + 1)
        edges = target.vertices[chosen.round().astype(int)]
        if jumps.size:
            edges = np.append(edges, target(jumps).clip(edges[0], edges[-1]))
        self.b_edges = np.unique(edges)
        self.span = np.ptp(edges)

        theta = case.sample(32)
        slope = np.ptp(target(theta)) / np.ptp(theta)
        self.scale = min(slope * case.standard_errors[0], self.span) or self.span
        # The edges in h grow geometrically, divide the prior's bulk evenly, and close
        # in on the peaks of G.
        steps = np.arange(1, np.log(self.span / self.scale) / np.log(3))
        bulk = min(self.span, 2 * slope * case.widths[0])
        parts = np.clip(bulk / self.scale // 24, 1, 8)
        peaks = slope * _distant_ambiguities(case, theta)
        h_edges = [
            [0, self.span],
            self.scale * 3.0**steps,
            np.arange(parts) / parts * bulk,
            np.add.outer(peaks, self.scale * np.array([-9, 0, 9])).ravel(),
        ]
        self.h_edges = np.concatenate(h_edges).clip(0, self.span)

    def inner(self, h: Array, tol: float, nodes: int) -> Integral:
        """G at each h."""
        case = self.case
        negligible = NEGLIGIBLE_TAIL * tol * (self.scale / self.span) ** 2 / self.span

        def integrand(owners: Array, b: Array) -> Array:
            theta, priors = self.target.inverse(np.append(b, b + h[owners]))
            values = priors.reshape(2, -1).min(axis=0)
            values[values < negligible] = 0
            positive = values > 0
            if positive.any():
                pairs = theta.reshape(2, 1, -1).compress(positive, axis=2)
                values[positive] *= twice_error_probability(case.model, case.n, *pairs)
            self.evaluations += b.size
            return values.reshape(1, *b.shape)

        own = self.b_edges
        edges = np.hstack([np.tile(own, (len(h), 1)), own - h[:, None]])
        panels = Panels.between(edges.clip(own[0], own[-1] - h[:, None]))
        # An error in G at h weighs about h² in the bound.
        atol = tol / 4 * (self.scale / (self.scale + h[None])) ** 2
        return integrate(
            integrand,
            panels,
            len(h),
            tol / 4,
            floor=atol,
            nodes=nodes,
            most_panels=MOST_PANELS,
        )

    def outer(self, tol: float, nodes: int) -> tuple[Array, Array]:
        """The bound and its error."""

        def integrand(owners: Array, h: Array) -> Array:
            """hG(h), G(h), and h times G's error. Only the first divides panels."""
            inner = self.inner(h.ravel(), tol, nodes)
            g = inner.value.reshape(h.shape)
            return np.array([h * g, g, h * inner.error.reshape(h.shape)])

        panels = Panels.between(self.h_edges[None])
        atol = np.array([[tol * self.scale**2 / 10], [np.inf], [np.inf]])
        found = integrate(
            integrand, panels, 1, tol, floor=atol, nodes=nodes, most_panels=MOST_PANELS
        )
        value = found.value[0, 0] + _valley_filling(found)
        error = found.error[0, 0] + abs(found.value[2, 0])
        return value / 2, error / 2

    def affordable_tol(self) -> float:
        """The finest within reach. With counts, P_e has a kink for every total."""
        h = min(self.scale, self.span / 2) * np.array([0.1, 0.7])
        for tol in TOLERANCES[:-1]:
            self.evaluations = 0
            self.inner(h, tol, FINE_NODES)
            if self.evaluations <= len(h) * MOST_POINTS:
                return tol
        return TOLERANCES[-1]


def _distant_ambiguities(case: Case, theta: Array) -> Array:
    """The long shifts at which G has a narrow peak, judged at the samples θ (1, m)."""
    standard_error = case.standard_errors[0]
    if case.widths[0] <= GRID_WIDTH[1] / 4 * standard_error:
        return np.empty(0)

    def weight(n: float, shifts: Array) -> Array:
        """h²G(h), roughly."""
        start = np.tile(theta, len(shifts))
        stop = (theta + shifts).reshape(1, -1)
        share = np.minimum(case.prior(stop) / case.prior(start), 1)
        apart = distance(case.coarse.model, n, start, np.where(share > 0, stop, start))
        terms = share * from_fidelity(-(apart**2) / 8)
        return shifts[:, 0] ** 2 * terms.reshape(len(shifts), -1).mean(axis=1)

    peaks = highest_peaks(weight, case)
    lengths = np.abs(peaks[weight(case.n, peaks) > standard_error**2, 0])
    return lengths[lengths > 9 * standard_error]


def _valley_filling(outer: Integral) -> float:
    """∫ h (VG − G) dh, from G's Legendre series on each panel, on the safe side."""
    order = np.argsort(outer.panels.low)
    panels = outer.panels.select(order)
    _, g_series, error_series = outer.series[..., order]
    unit = np.linspace(0, 1, FILLING_POINTS + 1)
    h = panels.at(unit).T
    g = (legendre.legvander(2 * unit - 1, len(g_series) - 1) @ g_series).T
    g_error = roughness(g_series) + np.abs(error_series).sum(axis=0) / panels.high
    # A peak fills the valleys before it only to its height less its error.
    heights = (g - g_error[:, None]).ravel()
    filled = np.maximum.accumulate(heights[::-1])[::-1].reshape(g.shape)
    gain = h * np.maximum(filled - g, 0)
    fine = np.trapezoid(gain, h).sum()
    coarse = np.trapezoid(gain[:, ::2], h[:, ::2]).sum()
    return max(fine - abs(fine - coarse), 0)
