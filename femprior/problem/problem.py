"""An estimation problem: where the parameters lie, what the data tell, and what is to be estimated."""

from copy import copy
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from femprior import domains
from femprior.arrays import Array
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.parameters import Parameters
from femprior.problem.features import Features
from femprior.problem.semidefinite import Semidefinite
from femprior.problem.targets import Targets, as_direction
from femprior.problem.unbiased import cramer_rao
from femprior.resolution.domains import of_coefficient, within_cells
from femprior.resolution.subject import Subject
from femprior.resolution.survey import Resolution

if TYPE_CHECKING:
    from femprior.domains.domain import Domain
    from femprior.domains.mesh import Mesh
    from femprior.models.base import BoundModel


class Problem:
    """An estimation problem. It is immutable, and checked when it is made.

    Args:
        domain: Θ, as a shape, a mesh, or the path of a mesh file.
        fisher: the Fisher information of one observation, a p × p field or a multiple of the identity.
        model: one of `fp.models`, in place of `fisher`.
        n: the number of observations, any real number from 0 up.
        target: what is estimated: a scalar field, a list of them, or "all" for every parameter.
        direction: the field v, one row per target; or "gradient" or "natural". By default femprior chooses.
        metric: a field, or "fisher". It changes the invariant prior and the wavefunction, never the bound.
        names: of the parameters, for formulas and outputs.

    A field is a constant, a function with one array argument per parameter, or a formula in a string.
    """

    domain: "Domain"
    dimension: int
    names: tuple[str, ...]
    n: float
    model: "BoundModel | None"
    direction: Field | str | None
    _given: dict[str, Any]
    _parameters: Parameters
    _information: Semidefinite
    _metric: Semidefinite | None
    _targets: Targets
    _features: Features
    coefficients: list[
        Subject
    ]  # F if it is given and varies, and the targets unless they are linear
    _passed: set[
        str
    ]  # the slow checks that need not be repeated; shared with variants in n

    def __init__(
        self,
        domain: Any,
        fisher: Any = None,
        *,
        model: Any = None,
        n: float = 1,
        target: Any = None,
        direction: Any = None,
        metric: Any = None,
        names: Any = None,
    ) -> None:
        _require_one_source(fisher, model)
        state = vars(self)
        state.update(n=_count(n), domain=domains.as_domain(domain), _passed=set())
        parameters = Parameters.named(self.domain, names)
        state.update(
            _parameters=parameters,
            names=parameters.names,
            dimension=self.domain.dimension,
        )
        if model is not None and target is None and self.dimension > 1:
            raise InputError(
                f"A model with several parameters ({', '.join(self.names)}) needs a target, since some are "
                f'usually nuisances. Give target="{self.names[0]}", a list of targets, or target="all" '
                f"(on the command line, --target {self.names[0]})."
            )
        state["model"] = None if model is None else model.bind(self.domain, self.names)
        fields = []
        if self.model is None:
            fields.append(parameters.field(fisher, "fisher"))
            state["_information"] = Semidefinite.of(fields[0], parameters)
        else:
            what = "The model's Fisher information"
            state["_information"] = Semidefinite(
                partial(_model_information, self.model), parameters, what
            )
        state["_targets"] = Targets.of(target, parameters)
        fields.append(self._targets.field)
        state["coefficients"] = [
            Subject.of(field, field) for field in fields if field.slope is None
        ]
        survey = partial(_resolutions, self.domain, self.model, self.coefficients)
        state["_features"] = Features(survey, self._information, self._targets)
        state.update(
            direction=as_direction(direction, self._targets),
            _metric=self._as_metric(metric),
        )
        if self.direction == "natural":
            self._require_identifiable()
        given = {
            "fisher": fisher,
            "model": model,
            "target": target,
            "direction": direction,
            "metric": metric,
        }
        state["_given"] = {
            key: _snapshot(value) for key, value in {**given, "names": names}.items()
        }

    def replace(self, **changes: Any) -> "Problem":
        """A variant with some arguments changed. A new `fisher` or `model` takes the place of either."""
        known = ["domain", "n", *self._given]
        for key in changes.keys() - set(known):
            raise InputError(
                f"Problem has no argument {key!r}. The known ones are {', '.join(known)}."
            )
        if changes.keys() <= {"n"}:
            variant = copy(self)
            vars(variant)["n"] = _count(changes.get("n", self.n))
            return variant
        arguments = {"domain": self.domain, "n": self.n, **self._given}
        if any(changes.get(source) is not None for source in ("fisher", "model")):
            arguments.update(fisher=None, model=None)
        return Problem(**arguments | changes)

    def fisher(self, *theta: Any) -> Array:
        """The p × p Fisher information of one observation. For arrays of points it is (p, p, ...)."""
        points, shape = self._parameters.points(theta)
        matrices = self._information.matrices(points, strict=False)
        return np.array(matrices).reshape(self.dimension, self.dimension, *shape)

    def cramer_rao(self, *theta: Any) -> Any:
        """Σ ∇βᵀF⁻¹∇β / n, which binds unbiased estimators only; inf where a target cannot be identified."""
        points, shape = self._parameters.points(theta)
        self.require_regular()
        single = self._single_cramer_rao(points)
        bound = (
            single / self.n
            if self.n
            else np.where(self.target_gradients(points).any(axis=(0, 1)), np.inf, 0)
        )
        return bound.reshape(shape) if shape else float(bound[0])

    def information(
        self, theta: Array, roots: Array | None = None, strict: bool = True
    ) -> Array:
        """The checked F at points (p, m): (m,) for a multiple of the identity, else (p, p, m). Read only.

        `roots` are the points' cells in `domain.mesh`, if known. Unless `strict`, inf and NaN are passed on.
        """
        return self._information(theta, roots, strict)

    @property
    def constant_information(self) -> bool:
        return self._information.constant is not None

    @property
    def resolutions(self) -> list[Resolution]:
        """Those of the model or of F, and of the targets."""
        return self._features.resolutions

    @property
    def resolved_mesh(self) -> "Mesh":
        """The domain's mesh, refined until no cell hides a feature of these functions."""
        return self._features.meshed[0]

    @property
    def is_resolved(self) -> bool:
        """Whether that mesh covers Θ. If not, it gives lower bounds but no supremum."""
        return self._features.meshed[1]

    @property
    def poles(self) -> Array:
        """Points (p, m) inside Θ across which F cannot be integrated."""
        return self._features.poles

    def has_pole_at(self, theta: Array) -> Array:
        return self._features.has_pole_at(theta)

    def indicator(self, theta: Array, roots: Array | None) -> Array:
        """Numbers (e, m) that jump or bend wherever F or a target does."""
        return self._features.indicator(theta, roots)

    def require_regular(self) -> None:
        """Refuse a model for which Fisher information bounds nothing, such as one with a moving edge."""
        for part in self.model.parts if self.model else ():
            part.require_precise(self.n)
            if "regular" not in self._passed:
                part.require_regular()
            part.require_accounted(self.n)
        self._passed.add("regular")

    @property
    def target_names(self) -> tuple[str, ...]:
        return self._targets.names

    @property
    def linear_targets(self) -> Array | None:
        """The constant ∇β (k, p), if the targets are certain to be affine."""
        return self._targets.field.slope

    def target_values(self, theta: Array, roots: Array | None = None) -> Array:
        """β (k, m) at points (p, m)."""
        return self._targets.values(theta, roots)

    def target_gradients(self, theta: Array, roots: Array | None = None) -> Array:
        """∇β (k, p, m) at points (p, m)."""
        return self._targets.gradients(theta)

    @property
    def has_metric(self) -> bool:
        return self._metric is not None

    def metric_volume(self, theta: Array) -> Array:
        """√det g (m,) at points (p, m); 1 without a metric."""
        return (
            np.ones(theta.shape[1])
            if self._metric is None
            else _volume(self._metric, theta)
        )

    def place(self, point: Any) -> str:
        """A point for a message, such as "x=0.31, y=0.5"."""
        return self._parameters.place(point)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(
            f"A Problem is immutable. Make a variant with problem.replace({name}=...)."
        )

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A Problem is immutable.")

    def __repr__(self) -> str:
        source = "a given Fisher information" if self.model is None else "a model"
        targets, names = ", ".join(self.target_names), ", ".join(self.names)
        return f"<Problem: estimate {targets} over ({names}) from {source}, n = {self.n:g}>"

    def _single_cramer_rao(self, theta: Array) -> Array:
        return cramer_rao(
            self._information.matrices(theta, strict=False),
            self.target_gradients(theta),
        )

    def _require_identifiable(self) -> None:
        check_points = self._parameters.check_points
        if np.isinf(self._single_cramer_rao(check_points)).all():
            raise InputError(
                'direction "natural" is F⁻¹∇β, but F is singular along the target everywhere, as at '
                f'{self.place(check_points[:, 0])}. Leave direction out, or give "gradient".'
            )

    def _as_metric(self, spec: Any) -> Semidefinite | None:
        if spec is None:
            return None
        parameters, metric = self._parameters, self._information
        if not (isinstance(spec, str) and spec.strip() == "fisher"):
            metric = Semidefinite.of(parameters.field(spec, "metric"), parameters)
        matrices = metric.matrices(parameters.check_points)
        if np.isinf(cramer_rao(matrices, np.eye(self.dimension)[..., None])).all():
            raise InputError(
                f"metric is singular everywhere, as at {self.place(parameters.check_points[:, 0])}, so it "
                "measures no volume. Give a positive definite metric, or leave it out."
            )
        return metric


def _resolutions(
    domain: "Domain", model: "BoundModel | None", coefficients: list[Subject]
) -> list[Resolution]:
    parts = model.parts if model else ()
    found = [part.resolution for part in parts]
    found += [
        each for part in parts for each in within_cells(part.unchecked_subject, domain)
    ]
    return found + [
        each for subject in coefficients for each in of_coefficient(subject, domain)
    ]


def _require_one_source(fisher: Any, model: Any) -> None:
    if (fisher is None) == (model is None):
        given = (
            "Neither fisher nor model is"
            if fisher is None
            else "Both fisher and model are"
        )
        raise InputError(f"{given} given. Give exactly one of them.")
    if hasattr(fisher, "bind"):
        raise InputError("fisher is a model. Pass it as model=...")
    if model is not None and not hasattr(model, "bind"):
        raise InputError(
            f"model is {model!r:.60}. Give one of fp.models, such as fp.models.normal('x')."
        )


def _count(n: Any) -> float:
    value = n.item() if isinstance(n, np.ndarray | np.generic) and n.ndim == 0 else n
    if not isinstance(value, Real) or not 0 <= value <= float(np.finfo(float).max):  # type: ignore[operator]
        raise InputError(
            f"n is {n!s:.60}, but the number of observations must be one finite number, not negative. "
            "For several values use fp.sweep."
        )
    return float(value)


def _snapshot(spec: Any) -> Any:
    """A copy of lists and arrays, so that the user's later changes do not reach `replace`."""
    if isinstance(spec, list | tuple):
        return [_snapshot(entry) for entry in spec]
    return spec.copy() if isinstance(spec, np.ndarray) else spec


def _model_information(model: "BoundModel", theta: Array, roots: Array | None) -> Array:
    matrices = model.fisher(theta)
    return matrices[0, 0] if len(theta) == 1 else matrices


def _volume(metric: Semidefinite, theta: Array) -> Array:
    values = metric(theta, strict=False)
    with np.errstate(all="ignore"):
        return (
            values ** (len(theta) / 2)
            if values.ndim == 1
            else np.exp(np.linalg.slogdet(values.T)[1] / 2)
        )
