"""Weinstein's inequalities as sums over the data."""

from dataclasses import replace

import numpy as np

from femprior.bounds.likelihood import joint
from femprior.bounds.likelihood.case import Case
from femprior.bounds.likelihood.cuts import cut_for_shifts
from femprior.bounds.likelihood.inequalities import Inequality, RatioTest, UserTest
from femprior.bounds.likelihood.nodes import (
    levels,
    likelihood_mesh,
    posterior,
    prior_rule,
)
from femprior.bounds.likelihood.search import best_bound
from femprior.bounds.likelihood.shifts import ShiftRequest, Shifts
from femprior.bounds.likelihood.starts import first_shifts
from femprior.domains.mesh import Mesh
from femprior.models.outcomes import Outcomes
from femprior.result import Answer

# The pairs of an outcome and a point that a search may visit, in about 0.2 seconds.
SEARCH_PAIRS = 8e6
# With several parameters that search misses the best shifts by more than this share of
# the bound, so their sums need be no more exact.
SEARCHED_TOL = 3e-4


class SummedBound:
    """One of the inequalities, over all data or at the observed `data`."""

    def __init__(self, case: Case, given: str | None, data: object) -> None:
        self.case = case
        self.given = given
        self.observed = None if data is None else case.model.observed(data, case.n)
        log_likelihood = self.observed and joint.log_likelihood(self.observed)
        self.mesh = likelihood_mesh(case, observed=log_likelihood)

    def with_test(
        self, test: RatioTest | UserTest, *finer: Mesh, tol: float = joint.TOL
    ) -> Answer:
        """The bound for a test function, on a `finer` mesh if that is affordable."""
        case = self.case
        inequality = Inequality(test, self.given)
        meshes = [*finer, self.mesh]
        if self.observed is not None:
            return self._conditional(self.observed, inequality, meshes[0], tol)
        found = joint.evaluate(case, inequality, *meshes, tol=tol)
        if found.standard_error is not None:
            return found.as_value(case)
        return case.as_bound(found.matrix.trace(), found.error, found.matrix)

    def _conditional(
        self, observed: Outcomes, inequality: Inequality, mesh: Mesh, tol: float
    ) -> Answer:
        """The bound on the posterior variance."""
        case = self.case
        rules = (
            joint.observed_rule(case, mesh, observed, level) for level in levels(mesh)
        )
        found = joint.converged(map(inequality.on, rules), tol)
        assert found is not None
        value = found.matrix.trace()
        # The data can make a pole weigh far more than it does in the prior.
        mass_error = posterior(case, self.mesh, joint.log_likelihood(observed)).error
        error = found.error + mass_error * value
        return case.as_bound(value, error, found.matrix, "conditional_bound")

    def with_ratios(self, request: ShiftRequest, is_joint: bool) -> Answer:
        """The bound for the ratios of the joint density, or of the likelihood.

        The search starts from the shifts of the Weiss-Weinstein bound.
        """
        case = self.case
        is_rough = request.free_h and self.mesh.dimension > 1
        tol = SEARCHED_TOL if is_rough else joint.TOL

        def cut_mesh(shifts: Shifts) -> Mesh:
            if is_joint or self.mesh.dimension == 1:
                return cut_for_shifts(case, shifts.h, self.mesh)[0]
            return self.mesh

        def bound(shifts: Shifts) -> Answer:
            test = RatioTest(case, shifts, is_joint)
            found = self.with_test(test, cut_mesh(shifts), tol=tol)
            return replace(found, **shifts.shown())

        def objective(shifts: Shifts) -> tuple[float, float]:
            """The bound on the coarsest rule, or 0 if even that is too costly."""
            inequality = Inequality(RatioTest(case, shifts, is_joint), self.given)
            mesh = cut_mesh(shifts)
            if self.observed is None:
                nodes = prior_rule(case, mesh, 0)
                rule = joint.quadrature_rule(
                    case, inequality, nodes, 0, 2 * SEARCH_PAIRS
                )
            else:
                rule = joint.observed_rule(case, mesh, self.observed, 0)
            if rule is None:
                return 0.0, np.inf
            per_point = len(rule.outcomes.log_weights) + 16 * case.model.size
            pairs = inequality.cost * len(rule.weights) * per_point
            return float(np.trace(inequality.on(rule))), pairs / SEARCH_PAIRS

        return best_bound(case, request, first_shifts(case, request), objective, bound)
