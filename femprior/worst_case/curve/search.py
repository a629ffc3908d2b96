"""The multistart search for the hardest curve.

Curves from all over Θ are ranked coarsely. The best of them that lie apart are improved
by a trust-region method, and the winner is polled for a gain that derivatives miss.
"""

from dataclasses import dataclass, replace

import numpy as np

from femprior.arrays import Array
from femprior.domains.paths import Paths
from femprior.domains.sampling import quasi_random
from femprior.errors import InputError
from femprior.fields.derivative import rough_slopes
from femprior.progress import report
from femprior.worst_case.curve.flow import Flow
from femprior.worst_case.curve.neighbours import Neighbours
from femprior.worst_case.curve.ranking import CurveState, ranked
from femprior.worst_case.curve.seeds import first_seeds
from femprior.worst_case.curve.states import nodes

COARSE_ACCURACY = 1e-3  # of the first ranking
MAX_STARTS = 4
MAX_STEPS = 20  # from one start
APART = 0.08  # in widths of Θ: closer starts lead to the same maximum


@dataclass(frozen=True)
class BestCurve:
    """The hardest curve that was found."""

    path: Paths
    error: float  # by which a better curve may raise the bound, relatively
    best_prior: bool  # whether it was ranked by its best prior, not its ground state


@rough_slopes()
@np.errstate(all="ignore")
def search(flow: Flow, tol: float, best_prior: bool) -> BestCurve:
    """The curve with the largest bound, to about tol."""
    seeds = first_seeds(flow)
    # A ground state may have ⟨N⟩ = 0, or may sink into a zero of v.
    samples = flow.direction.samples
    N = flow.target_rate(samples, flow.velocity(samples))
    best_prior |= flow.direction.capped or bool((N > 0).any() and (N < 0).any())
    curves = ranked(flow, seeds, best_prior, COARSE_ACCURACY)
    varies = np.ptp(N) > tol * np.abs(N).max()
    if varies and not best_prior and not all(curve.whole for curve in curves):
        best_prior = True
        curves = ranked(flow, seeds, best_prior, COARSE_ACCURACY)
    if not curves:
        raise InputError(
            "No curve along the direction moves the target "
            f"{flow.problem.targets.names[0]} inside the domain with a finite Fisher "
            "information. Give another direction, or leave it out."
        )

    local = _LocalSearch(flow, best_prior, min(tol, 0.01) / 4)
    starts: list[CurveState] = []
    found: list[CurveState] = []
    for start in curves[: len(curves) // 2 + 1]:
        if len(starts) < MAX_STARTS and _is_apart(flow, start, starts + found):
            report("refining a curve", done=len(starts), total=MAX_STARTS)
            starts.append(start)
            found.append(local.climbed(local.retraced(start), found))
    highest = max(curve.bound for curve in found)
    best = next(each for each in found if each.bound >= highest * (1 - local.accuracy))
    best = local.polled(best)
    return BestCurve(best.path, min(best.gain + local.tol / 2, 1), best_prior)


def _is_apart(flow: Flow, curve: CurveState, others: list[CurveState]) -> bool:
    """Whether its prior peaks away from the priors of all the others."""
    peak = curve.peak
    offsets = (each.path.at(nodes(each.state.support))[0] - peak for each in others)
    return all(flow.speed(offset).min() > APART for offset in offsets)


@dataclass(frozen=True)
class _LocalSearch:
    flow: Flow
    best_prior: bool
    tol: float

    @property
    def accuracy(self) -> float:
        """Of the bounds that are compared."""
        return max(self.tol / 10, 1e-12)

    def best_of(self, seeds: Array, fallback: CurveState) -> CurveState:
        """The best curve through these seeds (p, m), if there is any."""
        curves = ranked(self.flow, seeds, self.best_prior, self.accuracy)
        return curves[0] if curves else fallback

    def retraced(self, curve: CurveState) -> CurveState:
        """The curve, accurately. One that attracts others needs an end as seed."""
        again = self.best_of(curve.seed[:, None], curve)
        if again.bound > (1 - 10 * COARSE_ACCURACY) * curve.bound:
            return again
        ends = curve.path.at(curve.path.ends[:, 0])[0]
        return self.best_of(np.column_stack([curve.seed, ends]), again)

    def climbed(self, curve: CurveState, incumbents: list[CurveState]) -> CurveState:
        """Move to the best neighbour while that gains, and may pass the incumbents."""
        radius = 0.5
        for _ in range(MAX_STEPS):
            neighbours = Neighbours(self.flow, curve, self.accuracy)
            x, gain = neighbours.best(radius, self.tol)
            predicted = curve.bound * (1 + 2 * gain)
            if gain < self.tol or any(each.bound > predicted for each in incumbents):
                break
            # A neighbour that touches the boundary may be cut there by a hair, so
            # shorter steps are tried too.
            start = curve
            for share in (1, 1 - np.abs(x).max() ** 0.5 / 4, 0.3):
                trial = self.best_of(neighbours.seed(share * x), start)
                curve = trial if trial.bound > curve.bound else curve
                change = trial.bound / start.bound - 1
                if abs(change) < self.tol and trial is not start:
                    return replace(curve, gain=abs(change))
                if change > gain / 10:
                    radius = min(4 * share * radius, 0.5)
                    break
            else:
                radius = np.abs(x).max() / 8
            better = [each for each in incumbents if each.bound > curve.bound]
            if not _is_apart(self.flow, curve, better):
                break
        return replace(curve, gain=max(gain, 0))

    def polled(self, curve: CurveState) -> CurveState:
        """Try seeds around the peak, at many distances, while that gains.

        A jump of F that moves along the curve shows in no derivative. It is known by
        the small cells around it.
        """
        cells = np.diff(curve.state.support)
        if cells.min() > cells.sum() / 50:
            return curve
        flow = self.flow
        radii = np.geomspace(APART, APART / 1000, 6)
        p = flow.problem.dimension
        directions = 2 * quasi_random(p, MAX_STEPS * len(radii)) - 1
        for direction in np.split(directions, MAX_STEPS, axis=1):
            steps = flow.region.width * direction * radii
            seeds = flow.project(curve.peak + np.hstack([steps, -steps]))
            trial = self.best_of(seeds, curve)
            if trial.bound < curve.bound * (1 + self.tol):
                break
            curve = self.climbed(trial, [])
        return curve
