"""The Ziv-Zakai bound: estimating is at least as hard as telling two values apart."""

from typing import Any

import numpy as np
from numpy.polynomial import legendre

from femprior.arrays import Array
from femprior.bounds.answers import Bound
from femprior.bounds.case import Case, distance
from femprior.bounds.likelihood.error_probability import by_fidelity, confusion
from femprior.bounds.likelihood.monotone import Monotone
from femprior.bounds.likelihood.search import SCANNED, best_shifts
from femprior.errors import InputError
from femprior.models.panels import (
    Integral,
    Panels,
    integrate,
    roughness,
    two_rule_error,
)
from femprior.problem import Problem
from femprior.threads import single_threaded

# The tolerances to choose from, and the points that one integral over θ may take. The last one also serves
# where the error probability is only bounded.
TOLERANCES, MOST_WORK = (2e-8, 1e-6, 2e-5, 2e-4), 2000
# The most edges that the prior gives to an integral over θ. A feature that they miss only weakens the bound.
MOST_EDGES = 24
# The cells of a prior without breaks that share a panel at first.
SMOOTH_CELLS = 4
# The prior's tails are left out where they could add only this share of the tolerance.
NEGLIGIBLE = 1e-3
# Points per panel at which valleys are filled.
FILLING = 512


@single_threaded
def ziv_zakai(problem: Problem, prior: Any) -> Bound:
    """½ ∫ h · V{∫ min(π(θ), π(θ+h)) · 2P_e(θ, θ+h) dθ} dh, where Vf(h) is the largest f(t) for t ≥ h.

    It is for one parameter and monotone targets, at any n. For a quantum state without a measurement it
    covers every measurement.
    """
    if (
        isinstance(problem, Problem)
        and problem.model is not None
        and problem.dimension > 1
    ):
        raise InputError(
            f"ziv_zakai is for one parameter, and this problem has {problem.dimension}. "
            "Use weiss_weinstein, van_trees or gill_levit."
        )
    case = Case.of(problem, prior, "ziv_zakai")
    parts = [
        _one_target(case, Monotone(case, j)) for j in range(len(problem.target_names))
    ]
    value, error = map(float, np.sum(parts, axis=0))
    error += (case.prior.error + case.rounding) * value
    bound = max(value - error, 0.0)
    return Bound(
        method=case.method, targets=problem.target_names, bound=bound, error=error
    )


def _one_target(case: Case, target: Monotone) -> tuple[float, float]:
    """The bound and its error, with the target itself as the parameter."""
    model, point = case.model, case.model.parameters.samples[:, :1]
    exact = (
        not case.n
        or not model.classical
        or model.confusion(point, point, case.n) is not None
    )
    integrals = _Integrals(case if exact else case.rough, target, case.breaks.points)
    # One copy of a state that changes slowly across the prior is always within reach.
    easy = (
        not model.classical
        and case.n == 1
        and case.widths[0] <= 2 * case.resolutions[0]
    )
    tol = integrals.affordable(
        TOLERANCES[:1] if easy else TOLERANCES if exact else TOLERANCES[-1:]
    )
    nodes = 21 if tol == TOLERANCES[0] else 13
    value, error = integrals.bound(tol, nodes)
    if exact and error > 1e-5 * value:
        error = two_rule_error(value, integrals.bound(tol, nodes - 1)[0], error)
    return value, error


class _Integrals:
    """G(h) = ∫ min(π(b), π(b + h)) · 2P_e db, and the integral over h."""

    def __init__(self, case: Case, target: Monotone, breaks: Array) -> None:
        """The `breaks` are the exact model's: the noise of a rough one would pass for many more."""
        self.case, self.target, self.work = case, target, 0
        cells = len(target.marks) - 1
        panels = min(
            cells if case.prior.broken else cells // SMOOTH_CELLS + 1, MOST_EDGES
        )
        marks = target.marks[np.linspace(0, cells, panels + 1).round().astype(int)]
        breaks = target.forward(breaks) if breaks.size else marks
        self.marks = np.union1d(marks, np.clip(breaks, marks[0], marks[-1]))
        self.scale, self.edges = _outer_edges(case, target)

    def inner(self, h: Array, tol: float, nodes: int) -> Integral:
        def integrand(owners: Array, b: Array) -> Array:
            theta, priors = self.target(np.append(b, b + h[owners]))
            values = priors.reshape(2, -1).min(axis=0)
            values[
                values < NEGLIGIBLE * tol * self.scale**2 / np.ptp(self.marks) ** 3
            ] = 0
            if (held := values > 0).any():
                first, second = theta.reshape(2, 1, -1).compress(held, axis=2)
                values[held] *= confusion(self.case.model, self.case.n, first, second)
            self.work += b.size
            return values.reshape(1, *b.shape)

        marks, floor = self.marks, tol * (self.scale / (self.scale + h[None])) ** 2
        edges = np.hstack([np.tile(marks, (len(h), 1)), marks - h[:, None]]).clip(
            marks[0], marks[-1] - h[:, None]
        )
        return integrate(
            integrand,
            Panels.between(edges),
            len(h),
            tol / 4,
            floor=floor / 4,
            nodes=nodes,
            crowd=32,
        )

    def affordable(self, tolerances: tuple[float, ...]) -> float:
        """The first tolerance within reach. Counts give the integrand a kink for every value of their sum."""
        for tol in tolerances[:-1]:
            self.work = 0
            self.inner(
                min(self.scale, np.ptp(self.marks) / 2) * np.array([0.1, 0.7]), tol, 21
            )
            if self.work / 2 <= MOST_WORK:
                return tol
        return tolerances[-1]

    def bound(self, tol: float, nodes: int) -> tuple[Any, Any]:
        def integrand(owners: Array, h: Array) -> Array:
            """h·G(h), G(h) and h times G's error."""
            g, error = (
                part.reshape(h.shape) for part in self.inner(h.ravel(), tol, nodes)[:2]
            )
            return np.array([h * g, g, h * error])

        floor = np.array([[tol * self.scale**2 / 10], [np.inf], [np.inf]])
        found = integrate(
            integrand,
            Panels.between(self.edges[None]),
            1,
            tol,
            floor=floor,
            nodes=nodes,
            crowd=32,
        )
        return (found.value[0, 0] + _filling(found)) / 2, (
            found.error[0, 0] + abs(found.value[2, 0])
        ) / 2


def _outer_edges(case: Case, target: Monotone) -> tuple[float, Array]:
    """The target's resolution, and edges in h that grow from it and close in on distant look-alikes."""
    theta, span = case.spread(32), np.ptp(target.marks)
    stretch = np.ptp(target.forward(theta)) / np.ptp(theta)
    scale = min(stretch * case.resolutions[0], span)
    steps = scale * 3.0 ** np.arange(1, np.log(span / scale) / np.log(3))
    lumps = np.clip(min(span, 2 * stretch * case.widths[0]) / scale // 24, 1, 8)
    edges = [
        [0, span],
        steps,
        np.arange(lumps) / lumps * min(span, 2 * stretch * case.widths[0]),
    ]

    def gain(shifts: Array, n: float) -> Array:
        start, stop = np.tile(theta, len(shifts)), (theta + shifts).reshape(1, -1)
        share = np.minimum(case.prior(stop) / case.prior(start), 1)
        apart = distance(case.rough.model, n, start, np.where(share > 0, stop, start))
        return shifts[:, 0] ** 2 * (share * by_fidelity(-(apart**2) / 8)).reshape(
            len(shifts), -1
        ).mean(axis=1)

    if case.widths[0] > SCANNED[1] / 4 * case.resolutions[0]:
        peaks = best_shifts(gain, case)
        far = np.abs(peaks[gain(peaks, case.n) > case.resolutions[0] ** 2, 0])
        edges += [
            stretch * peak + np.array([-9, 0, 9]) * scale
            for peak in far[far > 9 * case.resolutions[0]]
        ]
    return scale, np.concatenate(edges).clip(0, span)


def _filling(found: Integral) -> float:
    """∫ h·(VG − G) dh, from G's series on each panel. Heights fill only after losing their errors."""
    order = np.argsort(found.panels.low)
    panels, series, unit = (
        found.panels.select(order),
        found.series[..., order],
        np.linspace(0, 1, FILLING + 1),
    )
    h, basis = panels.at(unit).T, legendre.legvander(2 * unit - 1, series.shape[1] - 1)
    g = (basis @ series[1]).T
    doubt = roughness(series[1]) + np.abs(series[2]).sum(axis=0) / panels.high
    filled = np.maximum.accumulate((g - doubt[:, None]).ravel()[::-1])[::-1].reshape(
        g.shape
    )
    gained = h * np.maximum(filled - g, 0)
    fine, coarse = (
        np.trapezoid(gained[:, ::step], h[:, ::step]).sum() for step in (1, 2)
    )
    return max(fine - abs(fine - coarse), 0)
