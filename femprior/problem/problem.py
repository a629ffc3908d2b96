"""An estimation problem: the parameters, what the data tell, and what is estimated."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike

from femprior import domains
from femprior.arrays import EPSILON, Array
from femprior.distributions import ModelProfile
from femprior.errors import InputError
from femprior.fields import Field, FieldLike
from femprior.fields.parameters import Parameters
from femprior.models.regularity import Steps
from femprior.problem.cramer_rao import cramer_rao
from femprior.problem.direction import as_direction
from femprior.problem.features import Features, survey
from femprior.problem.metric import as_metric, volume_element
from femprior.problem.periodic import require_periodic
from femprior.problem.semidefinite import Semidefinite
from femprior.problem.simulation import simulate
from femprior.problem.targets import Targets
from femprior.resolution.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from femprior.domains.domain import Domain
    from femprior.domains.reader.read import MeshSource
    from femprior.models import Model, StatisticalModel

# What one observation tells can underflow. Over this many, the loss is still nothing.
MOST_OBSERVATIONS = 1e200


class Problem:
    """An estimation problem. It is immutable, and checked when it is made.

    A *field* is a constant, a function with one array argument per parameter, a formula
    in a string, or nested lists of those.

    Parameters
    ----------
    domain : Domain, path or mesh
        Θ, the set of parameters: a shape, or anything that `read_mesh` takes.
    fisher : field, optional
        The Fisher information F of one observation: a p × p matrix, or a scalar for
        that multiple of the identity.
    model : Model, optional
        One of `femprior.models`, from which F is derived. Give exactly one of `fisher`
        and `model`.
    n : float, default 1
        The number of observations: any real number from 0 up, to 1e200 with a model.
    target : field or "all", optional
        β, what is estimated: a scalar field, or a list of them whose squared errors are
        summed. The default is "all" parameters, but a model with several must say.
    direction : field, "gradient" or "natural", optional
        The field v of the Gill-Levit bound, with one row per target. "gradient" is ∇β,
        and "natural" is F⁻¹∇β. Any choice gives a true bound; by default femprior
        chooses.
    metric : field or "fisher", optional
        It changes a result's invariant prior and wavefunction, never its bound.
    names : str or sequence of str, optional
        The names of the parameters in formulas and outputs, in place of the domain's.

    Attributes
    ----------
    domain : Domain
    dimension : int
        p, the number of parameters.
    names : tuple of str
    n : float

    Raises
    ------
    InputError
        If an argument is invalid, such as an F that is not positive semidefinite.

    References
    ----------
    Gill and Levit, "Applications of the van Trees inequality: a Bayesian Cramér-Rao
    bound".

    Tsang, "Physics-inspired forms of the Bayesian Cramér-Rao bound".

    Examples
    --------
    >>> import femprior as fp
    >>> domain = fp.box(phase=(0, 1.5), gain=(1, 2))
    >>> model = fp.models.normal("gain * exp(1j*phase)")
    >>> fp.Problem(domain, model=model, n=100, target="phase")
    <Problem: estimate phase over (phase, gain) from a model, n = 100>
    """

    domain: "Domain"
    dimension: int
    names: tuple[str, ...]
    n: float
    model: "StatisticalModel | None"
    direction: Field | str | None
    _given: dict[str, Any]
    _parameters: Parameters
    _information: Semidefinite
    _metric: Semidefinite | None
    targets: Targets
    features: Features
    # F if it is given and varies, and the targets unless they are linear.
    coefficients: list[Subject]
    # The n at which the model has been found regular. Variants in n share this set.
    _regular_at: set[float]

    def __init__(
        self,
        domain: "Domain | MeshSource",
        fisher: FieldLike | None = None,
        *,
        model: "Model | None" = None,
        n: float = 1,
        target: FieldLike | None = None,
        direction: FieldLike | None = None,
        metric: FieldLike | None = None,
        names: str | Sequence[str] | None = None,
    ) -> None:
        _require_one_source(fisher, model)
        state = vars(self)  # `__setattr__` refuses all changes
        state["n"] = _checked_n(n, model)
        state["domain"] = domains.as_domain(domain)
        state["dimension"] = self.domain.dimension
        state["_parameters"] = parameters = Parameters.named(self.domain, names)
        state["names"] = parameters.names
        state["_regular_at"] = set()
        if model is not None and target is None and self.dimension > 1:
            raise InputError(
                f"A model with several parameters ({', '.join(self.names)}) needs a "
                "target, since some are usually nuisances. Give "
                f'target="{self.names[0]}", a list of targets, or target="all" '
                f"(on the command line, --target {self.names[0]})."
            )

        state["model"] = None if model is None else model.bind(self.domain, self.names)
        fields = []
        if self.model is None:
            fields.append(parameters.field(fisher, "fisher"))
            state["_information"] = Semidefinite.of(fields[0], parameters)
            require_periodic(fields[0], parameters, "fisher", continuous=False)
        else:
            for part in self.parts:
                f = part.signature
                require_periodic(f, parameters, "The model", continuous=True)
            evaluate = partial(_model_information, self.model)
            what = "The model's Fisher information"
            state["_information"] = Semidefinite(
                evaluate, parameters, what, terms=self.model.size
            )

        state["targets"] = Targets.of(target, parameters)
        fields.append(self.targets.field)
        state["coefficients"] = [
            Subject.of(field, field) for field in fields if field.slope is None
        ]
        resolve = partial(survey, self.domain, self.model, self.coefficients)
        state["features"] = Features(resolve, self._information, self.targets)

        state["direction"] = as_direction(direction, self.targets, self._information)
        state["_metric"] = as_metric(metric, self._information)

        given = {
            "fisher": fisher,
            "model": model,
            "target": target,
            "direction": direction,
            "metric": metric,
            "names": names,
        }
        state["_given"] = {key: _snapshot(value) for key, value in given.items()}

    def replace(self, **changes: object) -> "Problem":
        """A variant with some arguments changed.

        Parameters
        ----------
        **changes
            Any arguments of `Problem`. A new `fisher` or `model` takes the place of
            either.

        Returns
        -------
        Problem
            If only `n` changes, it shares the checks that were made on this one.

        Examples
        --------
        >>> import femprior as fp
        >>> problem = fp.Problem(fp.interval(0, 1), fisher="1 + x^2")
        >>> problem.replace(n=100).n
        100.0
        """
        known = ["domain", "n", *self._given]
        for key in changes.keys() - set(known):
            raise InputError(
                f"Problem has no argument {key!r}. The known ones are "
                f"{', '.join(known)}."
            )
        if changes.keys() <= {"n"}:
            variant = copy(self)
            n = changes.get("n", self.n)
            vars(variant)["n"] = _checked_n(n, self._given["model"])
            return variant
        arguments: dict[str, Any] = {"domain": self.domain, "n": self.n, **self._given}
        if any(changes.get(source) is not None for source in ("fisher", "model")):
            arguments.update(fisher=None, model=None)
        arguments.update(changes)
        return Problem(**arguments)

    def fisher(self, *theta: ArrayLike) -> Array:
        """The Fisher information of one observation.

        Parameters
        ----------
        *theta : array_like
            One number or array per parameter. They broadcast to points of Θ.

        Returns
        -------
        ndarray of shape (p, p, ...)
            The matrices, followed by the axes of the points.

        Examples
        --------
        >>> import femprior as fp
        >>> problem = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"))
        >>> problem.fisher(0.5).round(6)
        array([[4.]])
        """
        points, shape = self._parameters.points(theta)
        matrices = self._information.matrices(points, strict=False)
        return np.array(matrices).reshape(self.dimension, self.dimension, *shape)

    @overload
    def cramer_rao(self, *theta: float) -> float: ...
    @overload
    def cramer_rao(self, *theta: ArrayLike) -> float | Array: ...
    def cramer_rao(self, *theta: ArrayLike) -> float | Array:
        """The Cramér-Rao bound Σ ∇βᵀF⁻¹∇β / n. It binds unbiased estimators only.

        Parameters
        ----------
        *theta : array_like
            One number or array per parameter. They broadcast to points of Θ.

        Returns
        -------
        float or ndarray
            The bound on the mean squared error at each point. It is infinite where a
            target cannot be identified, and NaN outside Θ.

        Raises
        ------
        InputError
            If the model is not regular.

        Examples
        --------
        >>> import femprior as fp
        >>> fp.Problem(fp.interval(0, 1), fisher=4, n=100).cramer_rao(0.5)
        0.0025
        """
        points, shape = self._parameters.points(theta, outside=True)
        self.require_regular()
        inside = self._parameters.holds(points)
        bound = np.full(len(inside), np.nan)
        if inside.any():
            gradients = self.targets.gradients(points[:, inside])
            if self.n:
                matrices = self._information.matrices(points[:, inside], strict=False)
                bound[inside] = cramer_rao(matrices, gradients) / self.n
            else:
                bound[inside] = np.where(gradients.any(axis=(0, 1)), np.inf, 0)
        return bound.reshape(shape) if shape else float(bound[0])

    def simulate(
        self,
        *theta: float,
        size: int = 1,
        seed: int | np.random.Generator | None = None,
    ) -> Array | tuple[Array, ...]:
        """Independent data sets of n observations each, drawn at one point.

        Parameters
        ----------
        *theta : float
            One number per parameter: a point of Θ.
        size : int, default 1
            The number of data sets. They run along the last axis.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same data.

        Returns
        -------
        ndarray or tuple of ndarray
            The summary of the observations: their mean, total or counts. For a model
            without one, the observations, as (n, size). For a sum of models, a tuple.

        Examples
        --------
        >>> import femprior as fp
        >>> coin = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"), n=10)
        >>> coin.simulate(1, size=3)
        array([10., 10., 10.])
        """
        return simulate(
            self.model, self.n, self._parameters.points(theta)[0], size, seed
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the Cramér-Rao root-mean-square error over Θ.

        It is a line for one parameter and a map for two. For more it is three slices
        through a place where the error is large.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The first panel. Its data coordinates are the parameters themselves.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import femprior as fp
        >>> problem = fp.Problem(fp.interval(0, 1), fisher="1 + x")
        >>> problem.plot(Figure().add_subplot()).get_ylabel()
        'Cramér-Rao RMSE of x'
        """
        from femprior.plotting.error_map import draw_error_map  # it loads slowly

        def mse(theta: Array) -> Array:
            return np.asarray(self.cramer_rao(*theta))

        label = f"Cramér-Rao RMSE of {', '.join(self.targets.estimated)}"
        profile = ModelProfile(mse, self.cost)
        return draw_error_map(profile, self.domain, self.names, label, ax)

    # The members below serve the solvers, and are not part of the public interface.

    def information(
        self, theta: Array, roots: Array | None = None, strict: bool = True
    ) -> Array:
        """The checked F at points (p, m), rounded up. Do not write to it.

        It is (m,) for a multiple of the identity, and else (p, p, m). `roots` are the
        points' cells in `domain.mesh`, if known. Unless `strict`, inf and NaN are
        passed on.
        """
        return self._information.rounded_up(theta, roots, strict)

    @property
    def parts(self) -> "Sequence[StatisticalModel]":
        """The independent experiments of the model, if there is one."""
        return self.model.parts if self.model else ()

    @property
    def cost(self) -> int:
        """The cost of F at one point, in operations on one entry of an array."""
        subjects = [*self.coefficients, *(part.subject for part in self.parts)]
        return self.dimension * max(sum(subject.cost for subject in subjects), 1)

    @property
    def constant_information(self) -> bool:
        return self._information.constant is not None

    def require_regular(self) -> None:
        """Refuse a model for which F bounds nothing, such as one with a moving edge."""
        if self.n in self._regular_at:
            return
        for part in self.parts:
            part.require_precise(self.n)
            if not self._regular_at:
                part.require_regular()
            part.require_accounted(self.n)
        self._regular_at.add(self.n)

    @property
    def steps(self) -> Steps:
        """The model's steps that F smooths out, over all n observations."""
        parts = [part.steps(self.n) for part in self.parts]
        return Steps(*np.linalg.norm([Steps(), *parts], axis=0).tolist())

    def target_rounding(self, point: Array, reach: Array | float = 0.0) -> float:
        """How far rounding moves the targets at a point (p, 1).

        The point may be the sum of terms that are larger than it by `reach` (p, 1).
        """
        steps = 2 * EPSILON * (np.abs(point) + reach) * np.eye(self.dimension)
        ends = np.hstack([point - steps, point + steps])
        ends = np.where(self.domain.contains(ends), ends, point)
        values = self.targets.values(np.hstack([point, ends]))
        changes = np.nan_to_num(np.abs(values - values[:, :1]), posinf=0).sum(axis=1)
        return float(self.targets.rounding(point)[0] + np.linalg.norm(changes))

    @property
    def has_metric(self) -> bool:
        return self._metric is not None

    def metric_volume(self, theta: Array) -> Array:
        """√det g (m,) at points (p, m); 1 without a metric."""
        return volume_element(self._metric, theta)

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
        targets = ", ".join(self.targets.estimated)
        names = ", ".join(self.names)
        return (
            f"<Problem: estimate {targets} over ({names}) from {source}, "
            f"n = {self.n:g}>"
        )


def _require_one_source(fisher: Any, model: Any) -> None:
    if fisher is None and model is None:
        raise InputError("Neither fisher nor model is given. Give exactly one of them.")
    if fisher is not None and model is not None:
        raise InputError("Both fisher and model are given. Give exactly one of them.")
    if hasattr(fisher, "bind"):
        raise InputError("fisher is a model. Pass it as model=...")
    if model is not None and not hasattr(model, "bind"):
        raise InputError(
            f"model is {model!r:.60}. Give one of fp.models, such as "
            "fp.models.normal('x')."
        )


def _checked_n(n: Any, model: "Model | None") -> float:
    value = n.item() if isinstance(n, np.ndarray | np.generic) and n.ndim == 0 else n
    largest = float(np.finfo(float).max)
    if not isinstance(value, Real) or not 0 <= value <= largest:  # type: ignore[operator]
        raise InputError(
            f"n is {n!s:.60}, but the number of observations must be one finite "
            "number, not negative. For several values use fp.sweep."
        )
    copies = max(term.copies for term in model.terms) if model else 0
    if copies * float(value) > MOST_OBSERVATIONS:
        raise InputError(
            f"The model is observed more than {MOST_OBSERVATIONS:g} times. Lower n, "
            "and make each observation stronger by the same factor."
        )
    return float(value)


def _snapshot(spec: Any) -> Any:
    """A copy of lists and arrays, so that later changes do not reach `replace`."""
    if isinstance(spec, list | tuple):
        return [_snapshot(entry) for entry in spec]
    return spec.copy() if isinstance(spec, np.ndarray) else spec


def _model_information(
    model: "StatisticalModel", theta: Array, roots: Array | None
) -> Array:
    matrices = model.fisher(theta)
    return matrices[0, 0] if len(theta) == 1 else matrices
