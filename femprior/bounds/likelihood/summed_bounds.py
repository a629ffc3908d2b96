"""Weinstein's inequalities as sums over the data, and the search for their shifts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from femprior.bounds.likelihood import joint
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.inequalities import Inequality, RatioTest, UserTest
from femprior.bounds.likelihood.nodes import (
    cut_for_shifts,
    levels,
    likelihood_mesh,
    prior_rule,
)
from femprior.bounds.likelihood.overlap_integrals import OverlapIntegrals
from femprior.bounds.likelihood.search import local_search
from femprior.bounds.likelihood.shifts import ShiftRequest, Shifts
from femprior.domains.mesh import Mesh
from femprior.result.answer import Answer, Kind

# The pairs of an outcome and a point that a search may visit, in about half a second,
# and the most in one trial.
SEARCH_PAIRS = 3e7
TRIAL_PAIRS = 4e6
# Away from s = ½, E[φ²] can diverge where the search's coarse rule does not see it. A
# relative error above this shows that, and s = ½ is tried too.
SUSPECT_ERROR = 1e-3
# The lengths in standard errors at which shifts are tried, the likeliest first.
TRIAL_LENGTHS = (1, 1e-3, 0.4, 2, 0.1, 0.7, 1.4, 3, 0.02, 5, 10)


class SummedBound:
    """One of the inequalities, over all data or at the observed `data`."""

    def __init__(self, case: Case, given: str | None, data: object) -> None:
        self.case = case
        self.given = given
        self.observed = None if data is None else case.model.observed(data, case.n)
        log_likelihood = self.observed and joint.log_likelihood(self.observed)
        self.mesh = likelihood_mesh(case, observed=log_likelihood)

    def with_function(self, function: Callable[..., Any]) -> Answer:
        """The bound for the user's own test function."""
        return self._answer(UserTest(function), self.mesh)

    def with_ratios(self, request: ShiftRequest, is_joint: bool) -> Answer:
        """The bound for the ratios of the joint density, or of the likelihood."""
        shifts = _CoarseSum(self, is_joint).best_shifts(request)
        meshes = [self.mesh]
        if is_joint or self.mesh.dimension == 1:
            cut = cut_for_shifts(self.mesh, self.case, shifts.h, graded=True)
            meshes.insert(0, cut)
        answer = self._answer(RatioTest(self.case, shifts, is_joint), *meshes)
        answer = replace(answer, **shifts.shown())
        s_has_moved = (shifts.s != request.s).any()
        if s_has_moved and answer.error > SUSPECT_ERROR * answer.mse:
            at_half = self.with_ratios(request._replace(free_s=False), is_joint)
            return max(answer, at_half, key=lambda each: each.mse)
        return answer

    def _answer(self, test: RatioTest | UserTest, *meshes: Mesh) -> Answer:
        case = self.case
        inequality = Inequality(test, self.given)
        kind: Kind
        if self.observed is None:
            kind = "bound"
            found: joint.RiskMatrix | None = joint.evaluate(case, inequality, *meshes)
        else:
            kind = "conditional_bound"
            rules = (
                joint.observed_rule(case, meshes[0], self.observed, level)
                for level in levels(meshes[0])
            )
            found = joint.converged(map(inequality.matrix, map(inequality.sums, rules)))
        assert found is not None
        estimate = found.as_value(case)
        if estimate.sampled:
            return estimate
        bound = max(estimate.value * (1 - case.rounding) - estimate.error, 0.0)
        share = bound / estimate.value if bound else 0.0
        return replace(estimate, kind=kind, mse=bound, matrix=share * found.matrix)


class _CoarseSum:
    """A summed bound on its coarsest rule, as the objective of a search.

    Attributes
    ----------
    sampling
        Whether a trial had too many pairs for quadrature. All later ones are sampled.
    pairs
        The work of the last trial.
    """

    def __init__(self, bound: SummedBound, is_joint: bool) -> None:
        self.bound = bound
        self.case = bound.case
        self.is_joint = is_joint
        self.sampling = False
        self.pairs = 1.0

    def __call__(self, shifts: Shifts) -> float:
        if not shifts.h.any(axis=1).all():
            return 0.0
        test = RatioTest(self.case, shifts, self.is_joint)
        inequality = Inequality(test, self.bound.given)
        mesh = self.bound.mesh
        if mesh.dimension <= (2 if self.is_joint else 1):
            mesh = cut_for_shifts(mesh, self.case, shifts.h, graded=False)
        rule = self._rule(mesh, inequality)
        per_point = len(rule.outcomes.log_weights) + 16 * self.case.model.size
        overhead = 1e5
        self.pairs = inequality.cost * len(rule.weights) * per_point + overhead
        return float(np.trace(inequality.matrix(inequality.sums(rule))))

    def _rule(self, mesh: Mesh, inequality: Inequality) -> joint.JointRule:
        if self.bound.observed is not None:
            return joint.observed_rule(self.case, mesh, self.bound.observed, 0)
        if not self.sampling:
            rule = joint.quadrature_rule(self.case, mesh, inequality, 0, TRIAL_PAIRS)
            if rule is not None:
                return rule
        self.sampling = True
        nodes = prior_rule(self.case, mesh, 0)
        count = 2 ** int(np.log2(np.clip(TRIAL_PAIRS / 4 / len(nodes[1]), 128, 1024)))
        return joint.sampled_rule(self.case, nodes, inequality, count, seed=0)

    def best_shifts(self, request: ShiftRequest) -> Shifts:
        """Those of the Weiss-Weinstein bound, rescaled and then improved locally."""
        start = OverlapIntegrals(self.case).first_shifts(request)
        if not (request.free_h or request.free_s):
            return start
        self(start)  # to learn what a trial costs
        if self.sampling and self.is_joint:
            # So few samples cannot improve on the overlaps.
            return start
        per_stage = int(SEARCH_PAIRS / self.pairs) // 2
        if request.free_h:
            lengths = np.abs(start.h / self.case.standard_errors).max(axis=1)
            signs = (1,) if (start.s == 0.5).all() else (1, -1)
            rescaled = [
                Shifts(sign * length * start.h / lengths[:, None], start.s)
                for length in TRIAL_LENGTHS
                for sign in signs
            ]
            start = max([start, *rescaled][: max(per_stage, 4)], key=self)
        return local_search(
            self,
            start,
            self.case,
            per_stage if request.free_h else max(per_stage, 8),
            free_h=request.free_h,
            free_s=request.free_s,
        )
