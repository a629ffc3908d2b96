"""The models as users write them. Every argument is a field: a constant, a function of θ or a formula."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.errors import InputError
from femprior.fields.formula import Formula, listed
from femprior.fields.functions import Vectorised
from femprior.fields.parameters import Parameters
from femprior.models.base import BoundModel, model_field
from femprior.models.counts import Bernoulli, Categorical, Poisson
from femprior.models.data_axis import DataAxis
from femprior.models.densities import DensityModel
from femprior.models.gaussian import FixedNoise
from femprior.models.states import DensityMatrix, Ket, Measured
from femprior.models.sums import Sum
from femprior.models.varying_noise import VaryingNoise


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The distribution of one observation. `a + b` observes both, independently."""

    parts: tuple[tuple[str, Callable[[Parameters], BoundModel]], ...]

    def bind(self, domain: Domain, names: tuple[str, ...]) -> BoundModel:
        """The model on this domain, checked at points spread over it."""
        parameters = Parameters(domain, names)
        with np.errstate(all="ignore"):
            parts = [make(parameters) for _, make in self.parts]
            for part in parts:
                part.validate()
        return parts[0] if len(parts) == 1 else Sum(parts)

    def __add__(self, other: object) -> "Model":
        return (
            Model(self.parts + other.parts)
            if isinstance(other, Model)
            else NotImplemented
        )

    def __radd__(self, other: object) -> "Model":
        return (
            self if isinstance(other, int) and other == 0 else NotImplemented
        )  # for sum(models)

    def __repr__(self) -> str:
        return f"<Model: {' + '.join(name for name, _ in self.parts)}>"


def normal(mean: Any, sigma: Any = 1, *, covariance: Any = None) -> Model:
    """y = mean + noise, with one `sigma` for all entries, one for each, or a `covariance` matrix.

    A complex mean has circular noise with E|w|² = σ².
    """
    if covariance is not None and not (isinstance(sigma, int | float) and sigma == 1):
        raise InputError("Both sigma and covariance are given. Give one of them.")
    kind, spread = (
        ("sigma", sigma) if covariance is None else ("covariance", covariance)
    )
    return Model((("normal", partial(_normal, mean, spread, kind)),))


def poisson(rates: Any) -> Model:
    """Independent Poisson counts with these expected values."""
    return Model((("poisson", partial(Poisson, rates=rates)),))


def bernoulli(p: Any) -> Model:
    """One trial that succeeds with probability p or, for a list, independent trials."""
    return Model((("bernoulli", partial(Bernoulli, p=p)),))


def categorical(probabilities: Any) -> Model:
    """One draw from outcomes 0, 1, … with these probabilities, which sum to 1."""
    return Model((("categorical", partial(_categorical, probabilities)),))


def density(pdf: Any, support: Any) -> Model:
    """One real number with density `pdf(data, *theta)` on `support=(low, high)`; an end may be infinite."""
    ends = (
        listed(_as_list(support), what="support")
        if isinstance(support, str)
        else support
    )
    if not np.iterable(ends) or len(list(ends)) != 2:
        raise InputError(
            f"support is {support!r:.60}. Give its two ends, like (0, np.inf)."
        )
    return Model((("density", partial(_density, pdf, list(ends))),))


def quantum(state: Any, measurement: Any = None) -> Model:
    """A ket or a density matrix, with a list of POVM elements.

    Without a measurement the information is that of the symmetric logarithmic derivative, which bounds the
    information of every measurement.
    """
    return Model((("quantum", partial(_quantum, state, measurement)),))


def _normal(mean: Any, spread: Any, kind: str, parameters: Parameters) -> BoundModel:
    noise = model_field(parameters, spread, kind, real=kind == "sigma")
    family = VaryingNoise if noise.constant is None else FixedNoise
    return family(
        parameters, model_field(parameters, mean, "mean", real=False), noise, kind
    )


def _categorical(probabilities: Any, parameters: Parameters) -> BoundModel:
    return Categorical(
        parameters, model_field(parameters, probabilities, "probabilities")
    )


def _quantum(spec: Any, measurement: Any, parameters: Parameters) -> BoundModel:
    field = model_field(parameters, spec, "state", real=False)
    if not field.shape or field.shape[1:] not in [(), (1,), field.shape[:1]]:
        raise InputError(
            f"state has shape {field.shape}. Give a ket of d entries or a d × d density matrix."
        )
    state = (
        Ket(parameters, field)
        if field.shape[1:] in [(), (1,)]
        else DensityMatrix(parameters, field)
    )
    return state if measurement is None else Measured(state, measurement)


def _density(spec: Any, ends: list[Any], parameters: Parameters) -> BoundModel:
    limits = [model_field(parameters, end, "support") for end in ends]
    if (
        any(end.shape for end in limits)
        or not np.less(*(end(parameters.samples) for end in limits)).all()
    ):
        raise InputError(
            f"support is {ends!r:.60}. Give two numbers, the lower one first."
        )
    low, high = (
        sign * np.inf if end.constant is None else float(end.constant)
        for sign, end in zip((-1, 1), limits, strict=True)
    )
    names = ("data", *parameters.names)
    formula = None
    if callable(spec):
        pdf: Callable[[Array], Any] = Vectorised(spec, "pdf", names)
        data = DataAxis(low, high, scale=1).data(
            np.linspace(-2, 2, parameters.samples.shape[1])
        )[0]
        shape = (
            Vectorised(spec, "pdf", names)
            .checked(np.vstack([data, parameters.samples]))
            .shape[:-1]
        )
    else:
        formula = Formula(str(spec), names, what="pdf")
        pdf, shape = partial(_unpacked, formula), formula.shape
    if shape:
        raise InputError(
            f"pdf has shape {shape}. Give one number for each value of the data."
        )
    moving = any(end.constant is None for end in limits)
    if moving:
        return DensityModel(
            parameters, partial(_cut, pdf, limits[0], limits[1]), low, high, None
        )
    return DensityModel(parameters, pdf, low, high, formula)


def _as_list(text: str) -> str:
    text = text.strip()
    return f"[{text[1:-1]}]" if text.startswith("(") and text.endswith(")") else text


def _unpacked(formula: Formula, points: Array) -> Array:
    return formula(*points)


def _cut(pdf: Callable, low: Callable, high: Callable, points: Array) -> Array:
    return np.where(
        (low(points[1:]) <= points[0]) & (points[0] <= high(points[1:])), pdf(points), 0
    )
