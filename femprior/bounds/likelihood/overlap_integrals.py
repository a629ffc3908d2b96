"""The integrals of the Weiss-Weinstein bound, from overlaps of the likelihood.

The overlaps of n observations are n-th powers, so the work does not grow with n. In the
shapes, C counts candidates, J test points, and T = 2J + 1 the offsets 0, h_j and −h_j.
"""

from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from femprior.arrays import EPSILON, TINY, Array
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.cuts import cut_for_shifts
from femprior.bounds.likelihood.inequalities import explained_covariance
from femprior.bounds.likelihood.shifts import Shifts
from femprior.bounds.priors.quadrature import Cut, integrate, refined_at, uncut
from femprior.domains.mesh import Mesh
from femprior.fem.cellwise import quadrature_terms
from femprior.models.outcomes import LOG_ZERO, log_or_zero

# By dimension: the relative tolerance of the integrals.
TOL = {1: 1e-9, 2: 8e-7, 3: 3e-3}
# Work is the points times the numbers that each takes. This much is for the reported
# bound, which is about half a second; for a local search; and for one of its trials.
MOST_WORK = 6e7
SEARCH_WORK = 4e6
TRIAL_WORK = 1e5
# The degree of the plain rule that serves for trials on a box.
TRIAL_DEGREE = 5
# The rounding in a sum of exponentials, and the relative error of a model's overlaps.
SUM_ROUNDING = 10 * EPSILON
OVERLAP_ERROR = 1e-9
# The logarithm of a term is capped here. One so large makes its test point useless.
LARGEST_EXPONENT = 200
# The prior is cut off below this share of a uniform one, or its ratios would overflow.
PRIOR_CUTOFF = 1e-250
# Where the mesh is not cut beside every jump, so many sample points check the
# integrals. A strip that they miss is taken to hold at most this share of the prior.
CHECK_POINTS = 1 << 15
MISSED_MASS = 8 / CHECK_POINTS


class OverlapIntegrand:
    """The integrands over θ of V = E[βφᵀ] and W = E[φφᵀ].

    Here φ_j = (p(y,θ+h_j)/p(y,θ))^s − (p(y,θ−h_j)/p(y,θ))^(1−s). So V and W are sums of
    terms ∫∫ Π_t p(y, θ_t)^w_t dy dθ over the points θ_t = θ, θ + h_j and θ − h_j, taken
    only where p(y, θ) > 0. A term's integrand is Π_t π(θ_t)^w_t times an overlap.

    Attributes
    ----------
    powers
        The w (terms, T): first those of V's J terms, then one for each pair of ratios.
    pairs_to_w
        The matrix that takes the terms of the pairs to the entries of W.
    cost
        The work for one point θ.
    """

    def __init__(self, case: Case, s: Array, n: float) -> None:
        self.case = case
        self.n = n
        self.count = count = len(s)
        self.cost = (case.model.size + 16) * (2 * count + 1)

        ratios = np.diag(np.concatenate([s, 1 - s]))
        pairs = combinations_with_replacement(range(2 * count), 2)
        first, second = np.array(list(pairs)).T
        powers = np.vstack([ratios[:count], ratios[first] + ratios[second]])
        self.powers = np.column_stack([1 - powers.sum(axis=1), powers])

        signs = np.hstack([np.eye(count), -np.eye(count)])
        to_w = signs[:, None, first] * signs[:, second]
        to_w = (to_w + to_w.swapaxes(0, 1)) / np.where(first == second, 2, 1)
        # The terms nearly cancel for a short shift, so their rounding is added to W.
        rounding = SUM_ROUNDING + n * case.model.overlap_rounding
        diagonal = np.diag_indices(count)
        to_w[diagonal] += rounding * np.abs(to_w[diagonal])
        self.pairs_to_w = to_w.reshape(count**2, -1)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The rows of V and W (k + J, J, m) at θ_t (p, T, m), and the π(θ_t) (T, m)."""
        case = self.case
        points = case.problem.domain.wrap(points)
        priors = case.prior(points.reshape(len(points), -1)).reshape(points.shape[1:])
        priors *= priors * case.widths.prod() > PRIOR_CUTOFF
        rows = len(case.problem.targets.names) + self.count
        values = np.zeros((rows, self.count, points.shape[2]))
        inside = np.flatnonzero(priors[0])
        if not inside.size:
            return values, priors
        own = priors[:, inside]
        points = points[..., inside].swapaxes(0, 1)
        # The model may be undefined where the prior is 0, so θ stands in there.
        points = np.where(own[:, None] > 0, points, points[0])

        logs = self.powers[:, 1:] @ log_or_zero(own[1:] / own[0])
        if self.n:
            log_overlaps = self.n * case.model.log_overlaps(points, self.powers)
            logs += np.where(logs > LOG_ZERO * 1e-9, log_overlaps, 0)
        cap = LARGEST_EXPONENT - np.log(own[0] * case.widths.prod())
        terms = own[0] * np.exp(np.minimum(logs, cap))

        ahead = terms[: self.count, None]
        beta = np.array([*map(case.problem.targets.values, points[: self.count + 1])])
        v = np.where(ahead > 0, beta[1:] - beta[0], 0) * ahead
        w = self.pairs_to_w @ terms[self.count :]
        w = w.reshape(self.count, self.count, -1)
        values[..., inside] = np.vstack([v.swapaxes(0, 1), w])
        return values, priors

    def sampled(self, samples: Array, h: Array) -> Array:
        """Terms (C, k + J, J, m) whose means are V and W, for the shifts (C, J, p).

        This is importance sampling. Samples (p, m) of the prior are moved to be from
        the mixture of the shifted priors, which bounds every term.
        """
        count = samples.shape[1]
        offsets = _offsets(h).T  # (p, T, C)
        theta = samples[..., None] - offsets[:, np.arange(count) % offsets.shape[1]]
        points = theta[:, None] + offsets[:, :, None]
        values, priors = self(points.reshape(*offsets.shape[:2], -1))
        values /= priors.mean(axis=0) + TINY
        return np.moveaxis(values.reshape(*values.shape[:2], count, -1), 3, 0)


def overlap_matrix(
    case: Case, shifts: Shifts, trial: bool = False
) -> tuple[Array, float, float]:
    """V W⁻¹ Vᵀ less all that errors could add, that loss, and the work it took."""
    p = case.problem.dimension
    count = len(shifts.s)
    integrand = OverlapIntegrand(case.coarse if trial else case, shifts.s, case.n)
    offsets = _offsets(shifts.h).T[..., None]

    def f(theta: Array, roots: Array) -> Array:
        """V and W, and below them a check whose integral is 0.

        It shows the mass of a shifted prior that the quadrature misses.
        """
        values, priors = integrand(theta[:, None] + offsets)
        shifted = priors[1:] * (priors[0] > 0)
        unshifted = np.roll(priors[0] * (priors[1:] > 0), count, axis=0)
        return np.vstack([values.reshape(-1, len(priors[0])), shifted - unshifted])

    def unpacked(integrals: Array) -> list[Array]:
        return np.split(integrals.reshape(-1, count), [-2 - count, -2])

    def allowance(integrals: Array) -> Array:
        """The errors that change the bound by about tol."""
        v, w, _checks = unpacked(integrals)
        tol = TOL[p] if case.is_cut_at_jumps else MISSED_MASS**0.5
        norms = np.sqrt(np.abs(w.diagonal()) + count * SUM_ROUNDING / tol)
        gain = np.abs(v / norms).max() + EPSILON * np.abs(shifts.h).max()
        sizes = np.concatenate([np.full(len(v), gain), norms, [np.inf, np.inf]])
        return tol * np.outer(sizes, norms).ravel()

    mesh = _shifted_mesh(case, shifts.h)
    cut: Cut = partial(cut_for_shifts, case, shifts.h)
    if p == 1 or case.problem.domain.is_box:
        # These cuts are exact, and so need not be made afresh in smaller cells.
        mesh = cut(mesh)[0]
        cut = uncut
    work = TRIAL_WORK if trial else MOST_WORK
    found = integrate(f, mesh, allowance, work / integrand.cost, cut)
    v, w, checks = unpacked(found.values)
    v_error, w_error, check_errors = unpacked(found.errors)
    uncorrected = np.trace(explained_covariance(v, w))

    if not case.is_cut_at_jumps:
        # The quadrature may step over a strip, which sampling hits by its size.
        (terms,) = integrand.sampled(case.sample(CHECK_POINTS), shifts.h[None])
        v_sampled, w_sampled = np.split(terms.mean(axis=2), [-count])
        noise = MISSED_MASS + np.sqrt(MISSED_MASS * np.abs(w_sampled.diagonal()))
        v_error = v_error + np.abs(v_sampled - v)
        w_error = w_error + np.abs(w_sampled - w) + np.diag(noise)

    missed_mass = (np.abs(checks) - check_errors - SUM_ROUNDING).max(initial=0)
    w = _raised(case, w, w_error) + 2 * missed_mass * np.eye(count)

    # The rounding of θ + h makes the shift, and each strip, a little other than h.
    lengths = np.abs(shifts.h / mesh.scale).max(axis=1)
    v_error = v_error + np.abs(v) * mesh.rounding / (lengths + mesh.rounding)

    # The trace is convex in V, so it lies above its tangent, of slope 2VW⁻¹.
    matrix = explained_covariance(v, w)
    inverse = explained_covariance(np.eye(count), w)
    loss = 2 * (np.abs(v @ inverse) * v_error).sum()
    matrix *= max(1 - loss / (np.trace(matrix) + TINY), 0)
    return matrix, max(uncorrected - np.trace(matrix), 0), found.points * integrand.cost


def _raised(case: Case, w: Array, error: Array | float = 0) -> Array:
    """An upper bound on W: its diagonal is raised by Gershgorin's radii of its error.

    A short shift crosses the steps of a rounded model on strips that no node meets.
    They change each test function by at most their height.
    """
    step = min(case.uncut_steps, 2)
    norms = np.sqrt(np.maximum(w.diagonal(), TINY))
    error = error + step * (norms[:, None] + norms + step)
    return w + np.diag((error / norms).sum(axis=1) * norms + OVERLAP_ERROR * norms**2)


def overlap_trial(case: Case, shifts: Shifts) -> tuple[float, float]:
    """The bound roughly, and the share of a search's work that it took."""
    problem = case.problem
    if problem.dimension == 1 or not (problem.domain.is_box and case.is_cut_at_jumps):
        matrix, _, work = overlap_matrix(case, shifts, trial=True)
        return float(np.trace(matrix)), work / SEARCH_WORK

    # No cell holds a jump, so a plain rule will do, and a search gets many more trials.
    integrand = OverlapIntegrand(case.coarse, shifts.s, case.n)
    offsets = _offsets(shifts.h).T[..., None]
    theta, terms = quadrature_terms(
        cut_for_shifts(case, shifts.h, _shifted_mesh(case, shifts.h))[0],
        lambda theta, _: integrand(theta[:, None] + offsets)[0],
        TRIAL_DEGREE,
    )
    v, w = np.split(terms.sum(axis=(2, 3)), [-len(shifts.s)])
    matrix = explained_covariance(v, _raised(case, w))
    # A point costs half as much without an estimate of the error.
    return float(np.trace(matrix)), theta[0].size * integrand.cost / 2 / SEARCH_WORK


def _shifted_mesh(case: Case, h: Array) -> Mesh:
    """That of the case, made as fine at θ ± h as it is at θ."""
    mesh = case.mesh
    if mesh.dimension == 1:
        return mesh
    inner_points = mesh.at(np.full((mesh.dimension, 1), 0.25))
    shifted = (inner_points + _offsets(h).T[:, None]).reshape(mesh.dimension, -1)
    widths = 4 * mesh.widths.repeat(2 * len(h) + 1)
    return refined_at(mesh, case.problem.domain.wrap(shifted), widths)


def _offsets(h: Array) -> Array:
    """0, the shifts (..., J, p) and their negatives: (..., T, p)."""
    return np.concatenate([np.zeros_like(h[..., :1, :]), h, -h], axis=-2)
