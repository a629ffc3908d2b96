"""The best prior for a field whose N varies.

Since N²/H = max over t of 2tN − t²H, the best prior is the ground state of H − τN for
some Lagrange multiplier τ = 2/t, which is a fixed point of τ ← 2⟨H⟩/⟨N⟩. There can be
several fixed points, so candidates are scanned before the best is refined.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import prior_information
from femprior.problem.semidefinite import information_along
from femprior.worst_case.ground.hamiltonian import Hamiltonian
from femprior.worst_case.ground.step import AdaptiveStep

# The scan's tolerance and adaptive steps. These are few, because too small a
# multiplier lets the state sink into a zero of v without end.
SCAN_TOL = 1e-3
SCAN_STEPS = 3
SCAN_RATIO = 1.6  # between neighbouring candidates
MAX_CANDIDATES = 12
MAX_ITERATIONS = 25
# A point gives a candidate if its guessed bound reaches this share of the best guess.
CANDIDATE_SHARE = 0.2
# Guesses at ⟨P⟩, in units of that of a prior as wide as Θ.
PRIOR_INFORMATION_GUESSES = (1, 4, 16)
# With a larger error of the discretisation, a better multiplier gains nothing.
LARGE_ERROR = 0.1


def best_multiplier(
    hamiltonian: Hamiltonian, solve: Callable[..., AdaptiveStep], tol: float
) -> AdaptiveStep:
    """The ground state of H − τN with the highest bound.

    `solve(hamiltonian, tol, hp, steps)` runs the adaptive loop.
    """
    scan_tol = max(tol, SCAN_TOL)
    scan = [
        solve(replace(hamiltonian, multiplier=tau), scan_tol, None, SCAN_STEPS)
        for tau in _candidates(hamiltonian)
    ]
    tau = _fixed_point_map(max(scan, key=lambda step: step.certificate.bound))

    steps: list[AdaptiveStep] = []
    last_tau = last_residual = 0.0
    for iteration in range(MAX_ITERATIONS):
        steps.append(solve(replace(hamiltonian, multiplier=tau), tol))
        residual = _fixed_point_map(steps[-1]) - tau

        # The plain iteration always gains. Where it is slow, the secant method
        # lengthens its step, up to twentyfold.
        change = residual
        if iteration and tau != last_tau:
            slope = (residual - last_residual) / (tau - last_tau)
            change /= min(max(-slope, 0.05), 1)

        # The bound is quadratic in τ near its maximum. Before there is a secant, its
        # curvature is unknown, and the test is stricter.
        remaining_gain = abs(change / tau * residual / tau) if tau else 0
        if remaining_gain <= (1e-2 if iteration else 1e-4) * tol:
            break
        if iteration and steps[-1].error > LARGE_ERROR:
            break
        last_tau = tau
        last_residual = residual
        tau += float(np.clip(change, -abs(tau) / 2, abs(tau)))
    best = max(steps, key=lambda step: step.certificate.bound)
    return replace(best, error=best.error + remaining_gain)


def _fixed_point_map(step: AdaptiveStep) -> float:
    """2⟨H⟩/⟨N⟩."""
    N = step.certificate.terms.N
    return 2 * step.certificate.energy / N if N else 0.0


def _candidates(hamiltonian: Hamiltonian) -> Array:
    """The multipliers 2H/N of priors around the points with the best guessed bounds."""
    problem = hamiltonian.problem
    theta = hamiltonian.direction.samples
    with np.errstate(all="ignore"):
        v = hamiltonian.direction(theta)
        N = np.einsum("kam,kam->m", v, problem.targets.gradients(theta))
        M = information_along(problem.information(theta), v)
        P = np.einsum("kam,ab,kbm->m", v, prior_information(problem), v)
        H = problem.n * M + np.outer(PRIOR_INFORMATION_GUESSES, P)
        bounds = np.nan_to_num(N**2 / H)
        multipliers = 2 * H / N
    if not bounds.any():
        return np.zeros(1)

    shares = (bounds / bounds.max(axis=1, keepdims=True)).ravel()
    best_first = np.argsort(-shares, kind="stable")
    multipliers = multipliers.ravel()[best_first[shares[best_first] >= CANDIDATE_SHARE]]
    # Of those with the same sign and about the same size, the best is kept.
    sizes = np.round(np.log(np.abs(multipliers)) / np.log(SCAN_RATIO))
    _, firsts = np.unique([np.sign(multipliers), sizes], axis=1, return_index=True)
    return multipliers[np.sort(firsts)[:MAX_CANDIDATES]]
