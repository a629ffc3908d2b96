"""Weinstein's inequalities for the Bayes risk, and the Weiss-Weinstein bound among them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.bounds.answers import Bound, ConditionalBound, Value
from femprior.bounds.case import Case
from femprior.bounds.likelihood import joint
from femprior.bounds.likelihood.inequalities import Inequality, OwnTest, Ratios
from femprior.bounds.likelihood.nodes import cut_for, resolved, rule
from femprior.bounds.likelihood.search import polished
from femprior.bounds.likelihood.shifts import Shifts, given_shifts
from femprior.bounds.weiss_weinstein_bound import WeissWeinstein
from femprior.domains.mesh import Mesh
from femprior.errors import InputError
from femprior.models.outcomes import Outcomes
from femprior.models.states import NO_LIKELIHOOD
from femprior.problem import Problem
from femprior.threads import single_threaded

# The pairs that a search over h and s may visit, about half a second; and the most in one trial.
SEARCH_PAIRS, TRIAL_PAIRS = 3e7, 4e6
# Away from s = ½, E[φ²] can diverge where the search's coarse rule does not see it. A relative error above
# this shows that, and s = ½ is tried too.
UNSETTLED = 1e-3
# Multiples of the Weiss-Weinstein shifts to try, the likeliest first.
MULTIPLES = (1, 1e-3, 0.4, 2, 0.1, 0.7, 1.4, 3, 0.02, 5, 10)


def weiss_weinstein(
    problem: Problem,
    prior: Any,
    *,
    h: Any = None,
    s: Any = None,
    data: Any = None,
    test_points: int | None = None,
) -> Any:
    """E²[βφ]/E[φ²] for φ = (p(y,θ+h)/p(y,θ))^s − (p(y,θ−h)/p(y,θ))^(1−s), at any n.

    Whichever of `h` and `s` is not given is optimised. A list of shifts, or a number of `test_points` to
    search for (by default one per parameter), gives the multi-test-point bound. With `data` the answer bounds
    the posterior variance instead, and is `.conditional_bound`.
    """
    case = Case.of(problem, prior, "weiss_weinstein")
    return _answer(
        case, None if data is None else "data", "joint", h, s, data, test_points
    )


def weinstein(
    problem: Problem,
    prior: Any,
    *,
    given: str | None = None,
    test: str | Callable[..., Any] = "likelihood",
    h: Any = None,
    s: Any = None,
    data: Any = None,
    test_points: int | None = None,
) -> Any:
    """A lower bound on the Bayes risk from a test function φ(y, θ), with e = β − E[β|y].

    `given=None` is E²[eφ]/var φ; "data" averages E²[eφ|y]/var(φ|y) over y, or takes it at `data`; "parameter"
    averages E²[eφ|θ]/E[φ²|θ] over θ. `test` is "likelihood" or "joint", the ratios of `weiss_weinstein` in
    p(y|θ) or p(y, θ), or a function of (data, *θ). Where the data have too many dimensions for quadrature,
    the answer is a sampled `.value` with a `.standard_error`, and has no `.bound`.
    """
    if not (
        given is None or (isinstance(given, str) and given in ("data", "parameter"))
    ):
        raise InputError(f'given is {given!r:.40}. Choose None, "data" or "parameter".')
    if not (
        callable(test) or (isinstance(test, str) and test in ("likelihood", "joint"))
    ):
        raise InputError(
            f'test is {test!r:.40}. Choose "likelihood", "joint" or a function of (data, *theta).'
        )
    if data is not None and given != "data":
        raise InputError(
            f'data is given, but given is {given!r}. For a bound at these data, add given="data".'
        )
    if callable(test) and any(option is not None for option in (h, s, test_points)):
        raise InputError(
            "h, s and test_points belong to the built-in tests. Leave them out with your own."
        )
    return _answer(
        Case.of(problem, prior, "weinstein"), given, test, h, s, data, test_points
    )


@single_threaded
def _answer(
    case: Case,
    given: str | None,
    test: Any,
    h: Any,
    s: Any,
    data: Any,
    test_points: Any,
) -> Any:
    h, s, count = given_shifts(h, s, case.problem.dimension, test_points)
    if not case.model.classical:
        raise InputError(NO_LIKELIHOOD)
    if given is None and test == "joint":
        return WeissWeinstein(case).bound(h, s, count)
    seen = None if data is None else case.model.observed(data, case.n)
    mesh = resolved(case, joint.MOST_CELLS, seen=seen and joint.log_likelihood(seen))
    if callable(test):
        return _evaluated(case, Inequality(OwnTest(test), given), [mesh], seen, {})

    def searched(s: Array | None) -> Any:
        shifts = _Search(case, mesh, given, test == "joint", seen).best(h, s, count)
        cut = (
            [cut_for(mesh, case, shifts.h, graded=True)]
            if test == "joint" or mesh.dimension == 1
            else []
        )
        form = Inequality(Ratios(case, shifts, test == "joint"), given)
        return _evaluated(case, form, [*cut, mesh], seen, shifts.shown())

    found = searched(s)
    if (
        s is None
        and found.s != 0.5
        and found.error > UNSETTLED * np.trace(found.matrix)
    ):
        return max(
            found,
            searched(np.full(count, 0.5)),
            key=lambda answer: np.trace(answer.matrix),
        )
    return found


def _evaluated(
    case: Case,
    form: Inequality,
    meshes: list[Mesh],
    seen: Outcomes | None,
    shifts: dict,
) -> Any:
    if seen is None:
        figure: Any = joint.averaged(case, form, *meshes)
    else:
        rules = (
            joint.given_data(case, meshes[0], seen, level)
            for level in joint.levels(meshes[0])
        )
        figure = joint.converged(form.matrix(form.sums(found)) for found in rules)
    value = float(np.trace(figure.matrix))
    details = {
        "method": case.method,
        "targets": case.problem.target_names,
        "error": figure.error,
        **shifts,
    }
    if figure.standard_error is not None:
        return Value(
            value=value,
            matrix=figure.matrix,
            standard_error=figure.standard_error,
            sampled=True,
            **details,
        )
    bound = max(value * (1 - case.rounding) - figure.error, 0.0)
    details["matrix"] = figure.matrix * (bound and bound / value)
    return (
        Bound(bound=bound, **details)
        if seen is None
        else ConditionalBound(conditional_bound=bound, **details)
    )


class _Search:
    """The search for h and s on the coarsest rule, from multiples of the Weiss-Weinstein shifts."""

    def __init__(
        self,
        case: Case,
        mesh: Mesh,
        given: str | None,
        is_joint: bool,
        seen: Outcomes | None,
    ) -> None:
        self.case, self.mesh, self.given, self.is_joint, self.seen = (
            case,
            mesh,
            given,
            is_joint,
            seen,
        )
        self.pairs, self.sampling = 1.0, False

    def value(self, h: Array, s: Array) -> float:
        case, form = (
            self.case,
            Inequality(Ratios(self.case, Shifts(h, s), self.is_joint), self.given),
        )
        mesh = (
            cut_for(self.mesh, case, h, graded=False)
            if len(h.T) <= 1 + self.is_joint
            else self.mesh
        )
        if not h.any(axis=1).all():
            return 0.0
        if self.seen is not None:
            found: joint.Joint | None = joint.given_data(case, mesh, self.seen, 0)
        else:
            found = (
                None
                if self.sampling
                else joint.by_quadrature(case, mesh, form, 0, TRIAL_PAIRS)
            )
        if found is None:
            self.sampling, nodes = True, rule(case, mesh, 0)
            found = joint.by_sampling(
                case,
                nodes,
                form,
                2 ** int(np.log2(np.clip(TRIAL_PAIRS / 4 / len(nodes[1]), 128, 1024))),
                0,
            )
        self.pairs = (
            form.cost
            * len(found.weights)
            * (len(found.outcomes.log_weights) + case.model.size * 16)
            + 1e5
        )
        return float(np.trace(form.matrix(form.sums(found))))

    def values(self, h: Array, s: Array) -> Array:
        return np.array([self.value(shifts, s) for shifts in h])

    def best(self, h: Array | None, s: Array | None, count: int) -> Shifts:
        free = (h is None, s is None)
        start = (
            WeissWeinstein(self.case).roughly_best(s, count)
            if h is None
            else Shifts(h, np.full(count, 0.5) if s is None else s)
        )
        if not any(free):
            return start
        self.value(*start)
        if (
            self.sampling and self.is_joint
        ):  # too few samples to improve on the overlaps
            return start
        affordable = int(SEARCH_PAIRS / self.pairs)
        if free[0]:
            sizes = np.abs(start.h / self.case.resolutions).max(axis=1, keepdims=True)
            signs = (1,) if (start.s == 0.5).all() else (1, -1)
            trials = [
                start.h,
                *(
                    sign * multiple * start.h / sizes
                    for multiple in MULTIPLES
                    for sign in signs
                ),
            ]
            tried = np.array(trials[: max(affordable // 2, 4)])
            start = Shifts(tried[self.values(tried, start.s).argmax()], start.s)
        return polished(
            self.values,
            start,
            self.case,
            free,
            max(affordable // 2, 0 if free[0] else 8),
        )
