"""A problem with a model and a prior: what all the likelihood bounds start from."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import hypot

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import require_problem
from femprior.bounds.priors.prior import Prior, as_prior
from femprior.bounds.priors.quadrature import evenly_drawn
from femprior.certificate.overlap import required_model
from femprior.domains.mesh import Mesh
from femprior.domains.sampling import simplex_points
from femprior.errors import InputError
from femprior.fem.cellwise import evaluate_in_cells
from femprior.models import StatisticalModel
from femprior.models.states import NO_LIKELIHOOD
from femprior.problem import Problem
from femprior.resolution.meshes import resolving
from femprior.resolution.survey import Resolution
from femprior.result.answer import Answer, Kind

FEW_POINTS = 5  # of the prior, at which its scales are probed


def model_of(problem: Problem, method: str) -> StatisticalModel:
    """The problem's model, if n observations of it make sense."""
    require_problem(problem)
    model = required_model(problem, method)
    if problem.n % 1 and not model.divisible:
        raise InputError(
            f"{method} needs a whole number of observations of this model, but n is "
            f"{problem.n:g}. Round it up, or use overlap, which does so itself."
        )
    model.require_accounted(problem.n)
    return model


@dataclass(frozen=True, eq=False)
class Experiment:
    """A problem, its model, and the name of the method that works on it."""

    problem: Problem
    model: StatisticalModel
    method: str

    @property
    def n(self) -> float:
        return self.problem.n

    def require_likelihood(self) -> None:
        """Refuse a quantum state without a measurement."""
        if not self.model.classical:
            raise InputError(NO_LIKELIHOOD)


@dataclass(frozen=True, eq=False)
class Case(Experiment):
    """An experiment with a prior, and the scales that these set.

    `found_shifts` caches the shifts h that a global search found for the exponents s.
    """

    prior: Prior
    found_shifts: dict[bytes, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, prior: object, method: str) -> "Case":
        """The checked case. `compare` gives a Case as the prior, to share its work."""
        if isinstance(prior, Case):
            return prior
        case = cls(problem, model_of(problem, method), method, as_prior(problem, prior))
        case.require_precise()
        return case

    @cached_property
    def coarse(self) -> "Case":
        """The same, for searches: its overlaps are quicker and less exact."""
        return replace(self, model=self.model.coarse())

    @cached_property
    def widths(self) -> Array:
        """The widths (p,) of a uniform prior with the same variances."""
        return np.sqrt(12) * self.prior.deviations

    @cached_property
    def standard_errors(self) -> Array:
        """The step (p,) along each axis that n observations just resolve.

        It is about 1/√(nF), and at most the prior's width.
        """
        contains = self.problem.domain.contains
        ratio = 4.0
        fractions = ratio ** np.arange(-22, 1)
        start = np.tile(self.sample(FEW_POINTS), len(fractions))
        found = self.widths.copy()
        for axis, unit in enumerate(np.eye(len(start))):
            lengths = self.widths[axis] * fractions
            step = np.outer(unit, lengths.repeat(FEW_POINTS))
            stop = np.where(contains(start + step), start + step, start - step)
            stop = np.where(contains(stop), stop, start)
            distances = distance(self.coarse.model, self.n, start, stop)
            typical = np.median(distances.reshape(-1, FEW_POINTS), axis=1)
            first = (typical > 1).argmax()
            if typical[first] > 1:
                found[axis] = lengths[first] / min(typical[first], ratio)
        return found

    def require_precise(self) -> None:
        """Refuse a model or targets whose rounding n observations would notice."""
        self.model.refuse_rounding(*self._hidden_rounding, self.n)
        theta = self.sample(FEW_POINTS**2)
        spread = np.linalg.norm(np.ptp(self.problem.targets.values(theta), axis=1))
        standard_error = spread * (self.standard_errors / self.widths).max()
        if self._target_rounding > standard_error > 0:
            raise InputError(
                f"At n = {self.n:g} the rounding of the target, "
                f"{self._target_rounding:.2g}, hides its error. Subtract its offset, "
                "or write it so that no digits cancel."
            )

    def input_error(self, mse: float) -> float:
        """How much of a risk may be due to rounding, or to the prior's computed mass.

        The rounding is that of θ, the model and β. Mass is missed at a pole of the
        prior, where successive rules agree far better than they are right.
        """
        ulps = np.spacing(np.abs(self.problem.domain.bounds).max(axis=0))
        share = (ulps / self.standard_errors).sum() + 2 * self._hidden_rounding[0]
        share += self.prior.error
        # By the triangle inequality, the RMSE errs by no more than the targets do.
        return float(min(share * mse + 2 * self._target_rounding * mse**0.5, mse))

    def as_bound(
        self,
        value: float,
        error: float,
        matrix: Array | None = None,
        kind: Kind = "bound",
    ) -> Answer:
        """The computed value less its error, and less the `input_error`.

        A matrix is scaled so that its trace is the bound.
        """
        mse = max(float(value - error), 0.0)
        lost = self.input_error(mse)
        mse -= lost
        if matrix is not None:
            matrix = matrix * (mse / matrix.trace() if mse else 0)
        return Answer(
            method=self.method,
            targets=self.problem.targets.names,
            kind=kind,
            mse=mse,
            matrix=matrix,
            error=float(error + lost),
        )

    @cached_property
    def uncut_steps(self) -> float:
        """The height, in standard errors, of the steps that rounding gives the model.

        Steps at which the mesh is cut do not count.
        """
        shown = [
            part.shown_rounding(self.n)
            for part in self.model.parts
            if part.resolution.literal is part.resolution
        ]
        return 2 * hypot(*shown, self._hidden_rounding[0])

    @cached_property
    def _hidden_rounding(self) -> tuple[float, Array]:
        """How many standard errors unseen rounding moves the data by, and where."""
        points = self.sample(2).T
        squares = [self.model.hidden_rounding(point, self.n) for point in points]
        return max(squares) ** 0.5, points[np.argmax(squares)]

    @cached_property
    def _target_rounding(self) -> float:
        errors = self.problem.targets.rounding(self.sample(FEW_POINTS**2))
        return float(np.sqrt(np.mean(errors**2)))

    def sample(self, count: int) -> Array:
        """Points (p, count) that follow the prior evenly, the same on every call."""
        if self._is_uniform:
            return self.problem.domain.sample(count)
        mesh = self.prior.mesh
        unit = simplex_points(mesh.dimension, max(4 * count // mesh.size, 16))
        if mesh.dimension == 1:
            unit = np.sort(unit)
        theta, values, volumes = evaluate_in_cells(mesh, self.prior.inside, unit)
        return evenly_drawn(theta, values * volumes, count)

    @cached_property
    def _is_uniform(self) -> bool:
        density = self.prior.inside(self.prior.coarse_rule[0])
        return bool(np.abs(density * self.problem.domain.measure - 1).max() < 0.01)

    @property
    def resolutions(self) -> list[Resolution]:
        """The features of the model and targets, with every step of the likelihood."""
        return [each.literal for each in self.problem.features.resolutions]

    @cached_property
    def mesh(self) -> Mesh:
        """The prior's mesh, refined until no cell hides one of those features."""
        features = self.resolutions
        if self.problem.dimension == 1:
            features += [each for part in self.model.parts for each in part.amplitudes]
        return resolving(features, self.prior.mesh, graded=True).mesh

    @cached_property
    def jumps(self) -> Array:
        """Points (p, m) at which the model or a target jumps or has a thin layer."""
        return np.hstack(
            [np.hstack([each.jumps, each.layer_points]) for each in self.resolutions]
        )

    @cached_property
    def is_cut_at_jumps(self) -> bool:
        """Whether `cut_for_shifts` knows every place where a test function jumps."""
        if any(each.is_noisy for each in self.resolutions):
            return False
        if self.problem.dimension == 1:
            return True
        is_smooth = not self.jumps.size and self.mesh.size == self.prior.mesh.size
        return is_smooth and self.prior.jump() is None


def distance(model: StatisticalModel, n: float, first: Array, second: Array) -> Array:
    """The distance between points in standard errors: √(−8n log ∫√(pq)).

    This is √8 times the root of the Bhattacharyya distance of the n observations.
    For a short step h it is √(n hᵀFh).
    """
    return np.sqrt(-8 * n * np.clip(model.log_fidelity(first, second), -50, 0))
