"""The multistart search for the hardest curve.

Curves from all over Θ are ranked coarsely. Local searches then start from the best of
them that lie apart. They share their calls of the model, which SciPy's optimisers
cannot do: COBYQA and differential evolution usually take several times as long.
"""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import TINY, Array
from femprior.domains.paths import Paths
from femprior.errors import InputError
from femprior.progress import report
from femprior.worst_case.curve.cross_entropy import cross_entropy, poll
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.local import RESOLVABLE, Incumbent, Trials
from femprior.worst_case.curve.rank import Candidate, RankedCurves, rank, rank_seeds
from femprior.worst_case.curve.seeds import first_occurrences, first_seeds
from femprior.worst_case.curve.sqp import sqp
from femprior.worst_case.curve.states import CurveStates
from femprior.worst_case.curve.trace import trace

COARSE_ACCURACY = 1e-3  # of the first ranking
MAX_STARTS = 6
MAX_CYCLES = 4  # of SQP, each followed by a search without derivatives
MAX_SAMPLED_AXES = 6  # that the cross-entropy method can search
# In widths of Θ: starts that are closer than the first distance lead to the same
# maximum, and a search ends if it comes within the second of a better one.
APART = 0.08
MERGED = 0.005
# A search ends if so many times its predicted gain would not make it the best.
SAFETY = 4


@dataclass(frozen=True)
class BestCurve:
    """The hardest curve that was found."""

    path: Paths
    error: float  # by which a better curve may raise the bound, relatively
    best_prior: bool  # whether it was ranked by its best prior, not its ground state


def search(flow: Flow, tol: float, best_prior: bool) -> BestCurve:
    """The curve with the largest bound, to about tol."""
    seeds = first_seeds(flow)
    traced = trace(flow, seeds, COARSE_ACCURACY)
    # In these cases a ground state may not exist, or may have ⟨N⟩ = 0.
    if flow.direction.capped or traced.endless.any() or _rate_changes_sign(flow):
        best_prior = True
    coarse = rank(flow, seeds, traced, best_prior, COARSE_ACCURACY)

    # The bounds that a search compares must be more accurate than its own tolerance.
    accuracy = max(min(tol, 0.01) / 50, RESOLVABLE)
    starts = _retraced(flow, _separate_starts(flow, coarse), best_prior, accuracy)
    incumbents = [Incumbent(start) for start in starts]
    searches = [_local_search(flow, best, tol / 10, best_prior) for best in incumbents]
    _run_together(flow, searches, incumbents, best_prior, accuracy)

    curve = max((best.curve for best in incumbents), key=lambda curve: curve.bound)
    reachable = max(best.curve.bound * (1 + best.predicted_gain) for best in incumbents)
    error = reachable / curve.bound - 1
    error += accuracy + curve.error + _tracing_error(flow, curve, best_prior)
    path = trace(flow, curve.seed, accuracy).paths
    return BestCurve(path, min(float(error), 1.0), best_prior)


def _local_search(flow: Flow, best: Incumbent, tol: float, best_prior: bool) -> Trials:
    """SQP, and the cross-entropy method where SQP stops short at a kink or a jump."""
    p = flow.problem.dimension
    if p == 2:
        # The curves form a family of one parameter. Sampling alone is then as accurate,
        # and calls the model less often.
        yield from cross_entropy(flow, best, APART / 2, tol, p)
        return
    axes = p if p <= MAX_SAMPLED_AXES else flow.region.meshed
    for _ in range(MAX_CYCLES):
        yield from sqp(flow, best, tol, best_prior)
        reached = best.curve.bound
        if best.predicted_gain <= tol:
            yield from poll(flow, best)
        elif axes:
            radius = min(best.predicted_gain, APART / 8)
            yield from cross_entropy(flow, best, radius, tol, axes)
        gain = best.curve.bound / reached - 1
        if gain <= tol:
            return
        best.predicted_gain = max(best.predicted_gain, gain)


def _rate_changes_sign(flow: Flow) -> bool:
    samples = flow.direction.samples
    N = flow.target_rate(samples, flow.velocity(samples))
    return bool((N > 0).any() and (N < 0).any())


def _rounded_bounds(ranked: RankedCurves) -> Array:
    """The bounds relative to the best, so rounded that symmetric curves tie."""
    return (ranked.bound / (ranked.bound.max() + TINY)).round(10)


def _separate_starts(flow: Flow, ranked: RankedCurves) -> list[Candidate]:
    """The best curves whose priors peak away from all better curves."""
    order = np.argsort(-_rounded_bounds(ranked), kind="stable")
    order = order[ranked.bound[order] > 0]
    if not len(order):
        raise InputError(
            "No curve along the direction moves the target "
            f"{flow.problem.target_names[0]} inside the domain with a finite Fisher "
            "information. Give another direction, or leave it out."
        )
    order = order[: len(order) // 2 + 1]
    peaks = ranked.traced.paths.at(ranked.mode[order], order)[0]
    starts: list[Candidate] = []
    while len(order) and len(starts) < MAX_STARTS:
        starts.append(Candidate(ranked, order[0]))
        apart = starts[-1].distances(peaks, flow.region.width) > APART
        apart[0] = False
        order = order[apart]
        peaks = peaks[:, apart]
    return starts


def _retraced(
    flow: Flow, starts: list[Candidate], best_prior: bool, accuracy: float
) -> list[Candidate]:
    """The same curves, traced accurately. Of those that tie, only one is kept."""
    seeds = np.hstack([start.seed for start in starts])
    ranked = rank_seeds(flow, seeds, best_prior, accuracy)
    # A curve that attracts its neighbours is unstable backward, and may now be lost.
    # It is found again from one of its ends.
    ends = [
        start.at(start.path.ends[:, 0])[0]
        for start, bound in zip(starts, ranked.bound, strict=True)
        if bound < (1 - 10 * COARSE_ACCURACY - start.error) * start.bound
    ]
    if ends:
        seeds = flow.region.clipped(np.hstack([seeds, *ends]))
        ranked = rank_seeds(flow, seeds, best_prior, accuracy)
    distinct = first_occurrences(_rounded_bounds(ranked)[None])
    return [Candidate(ranked, index) for index in distinct if ranked.bound[index] > 0]


def _run_together(
    flow: Flow,
    searches: list[Trials],
    incumbents: list[Incumbent],
    best_prior: bool,
    accuracy: float,
) -> None:
    """Advance the searches in step, so that they share each call of the model."""
    replies: dict = dict.fromkeys(range(len(searches)))
    while True:
        highest = max(best.curve.bound for best in incumbents)
        requests: dict[int, Array] = {}
        for index, reply in replies.items():
            best = incumbents[index]
            try:
                seeds = searches[index].send(reply)
            except StopIteration:
                continue
            if _has_merged(flow, best.curve, incumbents):
                best.predicted_gain = 0
            elif best.curve.bound * (1 + SAFETY * best.predicted_gain) >= highest:
                requests[index] = seeds
        if not requests:
            return
        report(
            f"refining {len(requests)} curve(s); the best bound so far is {highest:.6g}"
        )

        # A trial curve is traced for twice the length of the incumbent's support.
        sizes = [seeds.shape[1] for seeds in requests.values()]
        lengths = [np.ptp(incumbents[index].curve.support) for index in requests]
        horizon = 2 * np.repeat(lengths, sizes)
        seeds = np.hstack(list(requests.values()))
        inside = np.flatnonzero(flow.region.contains(seeds))
        curves = np.full(sum(sizes), None)
        if len(inside):
            seeds = seeds[:, inside]
            ranked = rank_seeds(flow, seeds, best_prior, accuracy, horizon[inside])
            for found in np.flatnonzero(ranked.bound > 0):
                curves[inside[found]] = Candidate(ranked, int(found))
        groups = np.split(curves, np.cumsum(sizes)[:-1])
        replies = dict(zip(requests, map(list, groups), strict=True))


def _has_merged(flow: Flow, curve: Candidate, incumbents: list[Incumbent]) -> bool:
    """Whether the curve lies on that of a better search."""
    return any(
        other.curve.distances(curve.peak, flow.region.width)[0] < MERGED
        for other in incumbents
        if other.curve.bound > curve.bound and other.predicted_gain > 0
    )


def _tracing_error(flow: Flow, curve: Candidate, best_prior: bool) -> float:
    """The relative change in the bound if the curve followed v exactly, to its end."""
    cells = curve.cells
    states = CurveStates(cells, best_prior, RESOLVABLE)
    ends = curve.path.ends[:, 0]
    length = ends[1] - ends[0]
    theta, tangent = curve.at((ends[0] + length * cells.points).ravel())
    v = flow.velocity(theta)
    with np.errstate(all="ignore"):
        dV = flow.problem.n * flow.information(theta, v) * length**2 - cells.V.ravel()
        dN = flow.target_rate(theta, v - tangent) * length
        change = dV / states.energy - 2 * dN / states.N
    change = np.where(np.isfinite(change), change, 0).reshape(cells.V.shape)
    error = np.abs(states.mean(change))

    # If the prior reaches an end at which tracing gave up, all of P may be due to that.
    reached = np.isclose(curve.support, ends, rtol=1e-6, atol=0)
    if (reached & curve.among.traced.abandoned[:, curve.index]).any():
        error += states.P / states.energy
    return float(error[0])
