"""The best prior for a field whose N varies.

Since N²/H = max over t of 2tN − t²H, the best prior is the ground state of H − τN for some tilt τ = 2/t,
and at that tilt τ = 2H/N. There can be several such tilts, so they are scanned before one is refined.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from femprior.arrays import Array
from femprior.bounds.direction import information_along, prior_information
from femprior.worst_case.ground.hamiltonian import Hamiltonian
from femprior.worst_case.ground.step import Pass

SCAN_TOL, SCAN_PASSES = (
    1e-3,
    3,
)  # too small a tilt lets the state sink into a zero of v, without end
SAME_MESH = 0.02  # a tilt that moves by less keeps the mesh
SCAN_STEP = 1.6  # between the tilts that are tried
RIVAL = 0.2  # places whose guessed bound reaches this share of the best guess get their tilts tried
CONFINEMENT = (1, 4, 16)  # guesses at P, in units of that of a prior as wide as Θ
HOPELESS = 0.1  # with so large an error on the mesh, refining the tilt is no use
MOST_TRIALS, MOST_STEPS = 12, 25


def best_tilt(operator: Hamiltonian, solve: Callable[..., Pass], tol: float) -> Pass:
    """The best of the passes `solve(tilted operator, tolerance, plan to start from, most passes)`."""
    rough = max(tol, SCAN_TOL)
    trials = [
        solve(replace(operator, tilt=tilt), rough, None, SCAN_PASSES)
        for tilt in _candidates(operator)
    ]
    tilt = _implied(max(trials, key=lambda trial: trial.score))
    passes: list[Pass] = []
    previous = None
    for _ in range(MOST_STEPS):
        near = previous is not None and abs(tilt / previous[0] - 1) < SAME_MESH
        passes.append(
            solve(replace(operator, tilt=tilt), tol, passes[-1].plan if near else None)
        )
        miss = _implied(passes[-1]) - tilt
        # The plain step τ ← 2H/N always gains; the secant lengthens it where it creeps.
        slope = (
            -1
            if previous is None or previous[0] == tilt
            else (miss - previous[1]) / (tilt - previous[0])
        )
        step = miss / min(max(-slope, 0.05), 1)
        remaining = abs(step * miss) / tilt**2 if tilt else 0
        if remaining <= 0.01 * tol and (
            previous is not None or remaining <= 1e-4 * tol
        ):
            break
        if previous is not None and passes[-1].error > HOPELESS:
            break
        previous, tilt = (
            (tilt, miss),
            tilt + float(np.clip(step, -abs(tilt) / 2, abs(tilt))),
        )
    best = max(passes, key=lambda trial: trial.score)
    return replace(best, error=min(best.error + remaining, 1.0))


def _implied(trial: Pass) -> float:
    """2H/N."""
    return (
        2 * trial.certificate.energy / trial.certificate.terms.N
        if trial.certificate.terms.N
        else 0.0
    )


def _candidates(operator: Hamiltonian) -> Array:
    """The tilts 2H/N of priors centred on the most promising points, no two within a step of each other."""
    problem, theta = operator.problem, operator.direction.samples
    with np.errstate(all="ignore"):
        v = operator.direction(theta)
        N = np.einsum("kam,kam->m", v, problem.target_gradients(theta))
        P = information_along(
            np.repeat(prior_information(problem)[..., None], len(N), axis=2), v
        )
        H = problem.n * information_along(problem.information(theta), v) + np.outer(
            CONFINEMENT, P
        )
        guesses, tilts = np.nan_to_num(N**2 / H), 2 * H / N
    if not guesses.any():
        return np.zeros(1)
    guesses /= guesses.max(axis=1, keepdims=True)
    tilts = tilts.ravel()[
        np.argsort(-guesses.ravel(), kind="stable")[
            : np.count_nonzero(guesses >= RIVAL)
        ]
    ]
    bins = np.sign(tilts) * (1e4 + np.round(np.log(np.abs(tilts)) / np.log(SCAN_STEP)))
    return tilts[np.sort(np.unique(bins, return_index=True)[1])[:MOST_TRIALS]]
