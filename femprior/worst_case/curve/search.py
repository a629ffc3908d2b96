"""The search for the hardest curve: a survey of Θ, and then local searches from its best distinct curves."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.domains.paths import Paths
from femprior.errors import InputError
from femprior.progress import report
from femprior.worst_case.curve.cloud import Climb, Steps, cloud, poll
from femprior.worst_case.curve.descent import descent
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.rank import Candidate, Ranked, rank, rank_seeds
from femprior.worst_case.curve.seeds import first_seeds
from femprior.worst_case.curve.states import States
from femprior.worst_case.curve.trace import trace

SURVEY_ACCURACY = 1e-3
LOST = (
    10 * SURVEY_ACCURACY
)  # of its bound: a curve that loses more when traced again is another curve
GOAL, ACCURACY = (
    0.1,
    0.02,
)  # shares of the tolerance: for the local search, and for the bounds it compares
FINEST = 1e-13  # accuracy that rounding allows
TIED_DIGITS = 10
STARTS = 6
CYCLES = 4  # of descent, each followed by a search that needs no gradient
CLOUD_PARAMETERS = 6  # up to which a cloud can search all directions
APART = (
    0.08  # in widths of Θ: curves that pass closer than this lead to the same maximum
)
JOINED = 0.005  # and a search ends if it comes this close to a better one
OPTIMISM = 4  # a search is dropped if so many times its hope would not bring it level with the best
HORIZON = 2  # times the extent of the prior, up to which rival curves are traced


@dataclass(frozen=True)
class Found:
    """The hardest curve, the relative error of the search, and whether the best prior is meant."""

    path: Paths
    error: float
    tilted: bool


def search(flow: Flow, tol: float, tilted: bool) -> Found:
    """Where a ground state would have N = 0, or does not exist, curves are `tilted` whatever is asked."""
    seeds, accuracy = first_seeds(flow), max(ACCURACY * min(tol, 0.01), FINEST)
    traced = trace(flow, seeds, SURVEY_ACCURACY)
    tilted = (
        tilted or flow.direction.capped or bool(traced.endless.any()) or _reverses(flow)
    )
    survey = rank(flow, seeds, traced, tilted, SURVEY_ACCURACY)
    starts = _distinct(flow, survey)
    ranked = _retraced(flow, starts, tilted, accuracy)
    unlike = np.sort(
        np.unique(_levels(ranked), return_index=True)[1]
    )  # a symmetry's copies need one search
    climbs = [
        Climb(Candidate(ranked, int(index)))
        for index in unlike
        if ranked.bound[index] > 0
    ]
    searches = [_refine(flow, climb, GOAL * tol, tilted) for climb in climbs]
    _run(flow, searches, climbs, tilted, accuracy)
    best = max((climb.best for climb in climbs), key=lambda candidate: candidate.bound)
    hope = max(climb.best.bound * (1 + climb.hope) for climb in climbs) / best.bound - 1
    whole = trace(flow, best.seed, accuracy)
    error = (
        hope
        + accuracy
        + best.among.error[best.index]
        + _tracing_error(flow, best, tilted)
    )
    return Found(whole.paths, min(float(error), 1.0), tilted)


def _retraced(
    flow: Flow, starts: list[Candidate], tilted: bool, accuracy: float
) -> Ranked:
    """The survey's curves again, accurately. One that attracts others is only found again from its end."""
    seeds = np.hstack([start.seed for start in starts])
    ranked = rank_seeds(flow, seeds, tilted, accuracy)
    lost = [
        start.path.at(start.path.ends[:, 0])[0]
        for start, bound in zip(starts, ranked.bound, strict=True)
        if bound < (1 - LOST - start.among.error[start.index]) * start.bound
    ]
    return (
        rank_seeds(
            flow, flow.region.clipped(np.hstack([seeds, *lost])), tilted, accuracy
        )
        if lost
        else ranked
    )


def _refine(flow: Flow, climb: Climb, goal: float, tilted: bool) -> Steps:
    """With two parameters a cloud is quickest. With more, it takes over where descent is stuck."""
    p = flow.problem.dimension
    if p == 2:
        yield from cloud(flow, climb, APART / 2, goal, p)
        return
    for _ in range(CYCLES):
        yield from descent(flow, climb, goal, tilted)
        reached = climb.best.bound
        if climb.hope <= goal:
            yield from poll(flow, climb)
        elif p <= CLOUD_PARAMETERS or flow.region.meshed:
            axes = p if p <= CLOUD_PARAMETERS else flow.region.meshed
            yield from cloud(flow, climb, min(climb.hope, APART / 8), goal, axes)
        if (gain := climb.best.bound / reached - 1) <= goal:
            return
        climb.hope = max(climb.hope, gain)


def _reverses(flow: Flow) -> bool:
    """Whether N takes both signs."""
    samples = flow.direction.samples
    N = flow.progress(samples, flow.velocity(samples))
    return bool((N > 0).any() and (N < 0).any())


def _levels(ranked: Ranked) -> Array:
    """The bounds relative to the best, so rounded that equal ones tie."""
    return (ranked.bound / (ranked.bound.max() + 1e-300)).round(TIED_DIGITS)


def _distinct(flow: Flow, survey: Ranked) -> list[Candidate]:
    """The best curves of the survey whose summits lie away from all better curves."""
    order = np.argsort(-_levels(survey), kind="stable")
    order = order[survey.bound[order] > 0]
    if not len(order):
        raise InputError(
            f"No curve along the direction moves the target {flow.problem.target_names[0]} inside the domain "
            "with a finite Fisher information. Give another direction, or leave it out."
        )
    order = order[: len(order) // 2 + 1]
    summits, starts = (
        survey.traced.paths.at(survey.peak[order], order)[0],
        list[Candidate](),
    )
    while len(order) and len(starts) < STARTS:
        starts.append(Candidate(survey, order[0]))
        free = starts[-1].distances(summits, flow.region.width) > APART
        order, summits = order[1:][free[1:]], summits[:, 1:][:, free[1:]]
    return starts


def _run(
    flow: Flow,
    searches: list[Steps],
    climbs: list[Climb],
    tilted: bool,
    accuracy: float,
) -> None:
    """Advance the searches together, so that they share each call of the model."""
    answers: dict = dict.fromkeys(range(len(searches)))
    while True:
        asked: dict[int, Array] = {}
        top = max(climb.best.bound for climb in climbs)
        for index, answer in answers.items():
            try:
                seeds = searches[index].send(answer)
            except StopIteration:
                continue
            if _has_joined(flow, climbs[index], climbs):
                climbs[index].hope = 0
            elif climbs[index].best.bound * (1 + OPTIMISM * climbs[index].hope) >= top:
                asked[index] = seeds
        if not asked:
            return
        report(f"refining {len(asked)} curve(s); the best bound so far is {top:.6g}")
        sizes, seeds = (
            [part.shape[1] for part in asked.values()],
            np.hstack(list(asked.values())),
        )
        horizon = np.repeat(
            [HORIZON * climbs[index].best.extent for index in asked], sizes
        )
        curves = np.full(len(horizon), None)
        if len(inside := np.flatnonzero(flow.region.contains(seeds))):
            ranked = rank_seeds(
                flow, seeds[:, inside], tilted, accuracy, horizon[inside]
            )
            for index in np.flatnonzero(ranked.bound > 0):
                curves[inside[index]] = Candidate(ranked, int(index))
        answers = dict(
            zip(asked, map(list, np.split(curves, np.cumsum(sizes)[:-1])), strict=True)
        )


def _has_joined(flow: Flow, climb: Climb, climbs: list[Climb]) -> bool:
    """Whether a search has come upon the curve of a better one."""
    better = [
        other.best
        for other in climbs
        if other.best.bound > climb.best.bound and other.hope > 0
    ]
    return any(
        curve.distances(climb.best.summit[0], flow.region.width)[0] < JOINED
        for curve in better
    )


def _tracing_error(flow: Flow, curve: Candidate, tilted: bool) -> float:
    """How far the bound moves if v stands for the curve's own tangent, and what an abandoned end may cost."""
    cells, (low, high) = curve.cells, curve.path.ends[:, 0]
    states = States(cells, tilted, FINEST)
    theta, tangent = curve.path.at((low + (high - low) * cells.points).ravel())
    v = flow.velocity(theta)
    with np.errstate(all="ignore"):
        V = flow.problem.n * flow.information(theta, v) * (high - low) ** 2
        drift = flow.progress(theta, v - tangent) * (high - low)
        change = (V - cells.V.ravel()) / states.energy - 2 * drift / states.N
    change = np.where(np.isfinite(change), change, 0).reshape(cells.V.shape)
    reached = np.isclose(
        curve.among.support[:, curve.index], [low, high], rtol=1e-6, atol=0
    )
    cut_short = (reached & curve.among.traced.abandoned[:, curve.index]).any()
    return float(
        (np.abs(states.mean(change)) + cut_short * states.P / states.energy)[0]
    )
