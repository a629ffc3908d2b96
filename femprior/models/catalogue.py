"""The models as users write them.

Every argument is a field: a constant, a function of θ, a formula, or lists of those.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.domains.domain import Domain
from femprior.errors import InputError
from femprior.fields import FieldLike
from femprior.fields.formula import Formula, listed
from femprior.fields.functions import Vectorised
from femprior.fields.parameters import Parameters
from femprior.models.base import StatisticalModel, model_field
from femprior.models.counts import Bernoulli, Categorical, Poisson
from femprior.models.data_axis import DataAxis
from femprior.models.densities import DensityModel
from femprior.models.gaussian import FixedNoise
from femprior.models.states import DensityMatrix, Ket, Measured
from femprior.models.sums import Sum
from femprior.models.varying_noise import VaryingNoise


class Summand(NamedTuple):
    """So many independent observations of one kind, which `bind` puts on a domain."""

    kind: str
    bind: Callable[[Parameters], StatisticalModel]
    copies: int = 1


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The distribution of one observation, as the functions of this module make it.

    ``a + b`` and ``sum(models)`` observe all the terms, independently. ``3 * a`` is
    three independent observations of `a`, so its data are those of `a` at 3n.

    Examples
    --------
    >>> import femprior as fp
    >>> fp.models.normal("x") + 3 * fp.models.poisson("x^2")
    <Model: normal + 3 * poisson>
    """

    terms: tuple[Summand, ...]

    def bind(self, domain: Domain, names: tuple[str, ...]) -> StatisticalModel:
        """The model on this domain, checked at points spread over it."""
        parameters = Parameters(domain, names)
        parts = []
        for term in self.terms:
            with np.errstate(all="ignore"):
                part = term.bind(parameters)
                part.validate()
            part.copies = term.copies
            parts.append(part)
        return part if len(parts) == part.copies == 1 else Sum(parts)

    def __add__(self, other: object) -> "Model":
        if not isinstance(other, Model):
            return NotImplemented
        return Model(self.terms + other.terms)

    def __radd__(self, other: object) -> "Model":
        """`sum(models)` starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, count: float) -> "Model":
        if not (isinstance(count, Real) and count >= 1 and count % 1 == 0):
            raise InputError(
                f"A model is multiplied by {count!r:.60}. Give a whole number of "
                "observations, from 1 up. To scale a signal, multiply its formula."
            )
        return Model(
            tuple(term._replace(copies=term.copies * int(count)) for term in self.terms)
        )

    __rmul__ = __mul__

    def __repr__(self) -> str:
        terms = (
            kind if copies == 1 else f"{copies} * {kind}"
            for kind, _, copies in self.terms
        )
        return f"<Model: {' + '.join(terms)}>"


def normal(
    mean: FieldLike, sigma: FieldLike = 1, *, covariance: FieldLike | None = None
) -> Model:
    """A signal in normal noise: y = mean + noise.

    The Fisher information is ∇μᵀC⁻¹∇μ + ½ tr(C⁻¹∇C C⁻¹∇C).

    Parameters
    ----------
    mean : field
        μ: one number or d of them. A complex mean has circular noise with E|w|² = σ².
    sigma : field, default 1
        The standard deviation of independent noise: one for all entries, or d.
    covariance : field, optional
        The d × d matrix C, in place of `sigma`.

    Returns
    -------
    Model

    References
    ----------
    Kay, "Fundamentals of Statistical Signal Processing: Estimation Theory".

    Examples
    --------
    >>> import femprior as fp
    >>> model = fp.models.normal("3*x", sigma=0.5)
    >>> fp.Problem(fp.interval(0, 1), model=model).fisher(0.2).round(6)
    array([[36.]])
    """
    if covariance is None:
        return _single("normal", partial(_normal, mean, sigma, "sigma"))
    if not (isinstance(sigma, int | float) and sigma == 1):
        raise InputError("Both sigma and covariance are given. Give one of them.")
    return _single("normal", partial(_normal, mean, covariance, "covariance"))


def poisson(rates: FieldLike) -> Model:
    """Independent Poisson counts.

    The Fisher information is Σ ∇λ∇λᵀ/λ, or its limit where a rate touches zero.

    Parameters
    ----------
    rates : field
        λ, the expected counts of one observation: one number, or a list.

    Returns
    -------
    Model

    Examples
    --------
    >>> import femprior as fp
    >>> model = fp.models.poisson("x^2 / 16")
    >>> fp.Problem(fp.interval(0, 4), model=model).fisher(0.5).round(6)
    array([[0.25]])
    """
    return _single("poisson", partial(_counts, Poisson, rates, "rates"))


def bernoulli(p: FieldLike) -> Model:
    """A trial that gives 1 with probability p, and else 0.

    The Fisher information is Σ ∇p∇pᵀ/(p(1 − p)).

    Parameters
    ----------
    p : field
        The probability of success. A list stands for independent trials.

    Returns
    -------
    Model

    Examples
    --------
    >>> import femprior as fp
    >>> model = fp.models.bernoulli("sin(x)^2")
    >>> fp.Problem(fp.interval(0, 1), model=model).fisher(0.3).round(6)
    array([[4.]])
    """
    return _single("bernoulli", partial(_counts, Bernoulli, p, "p"))


def categorical(probabilities: FieldLike) -> Model:
    """One draw from the outcomes 0, 1, 2 and so on.

    The Fisher information is Σ ∇p∇pᵀ/p.

    Parameters
    ----------
    probabilities : field
        A list with the probability of every outcome. They must sum to 1.

    Returns
    -------
    Model

    Examples
    --------
    >>> import femprior as fp
    >>> genotypes = fp.models.categorical("[x^2, 2*x*(1 - x), (1 - x)^2]")
    >>> fp.Problem(fp.interval(0, 1), model=genotypes).fisher(0.5).round(6)
    array([[8.]])
    """
    bind = partial(_counts, Categorical, probabilities, "probabilities")
    return _single("categorical", bind)


def density(
    pdf: str | Callable[..., object], support: str | Sequence[FieldLike] | Array
) -> Model:
    """One real number with a given probability density.

    The Fisher information is ∫ ∇p∇pᵀ/p dy, by adaptive quadrature.

    Parameters
    ----------
    pdf : str or callable
        The normalised density: a function ``pdf(data, *theta)`` of arrays, or a formula
        in which the data are called ``data``.
    support : pair of fields
        The lower and the upper end of the data. An end may be infinite. If one depends
        on θ, the model may not be regular, and then the Fisher bounds refuse it.

    Returns
    -------
    Model

    Examples
    --------
    >>> import numpy as np
    >>> import femprior as fp
    >>> lifetime = fp.models.density("exp(-data/x) / x", support=(0, np.inf))
    >>> fp.Problem(fp.interval(1, 3), model=lifetime).fisher(2).round(6)
    array([[0.25]])
    """
    ends = listed(support, what="support") if isinstance(support, str) else support
    if not np.iterable(ends) or len(list(ends)) != 2:
        raise InputError(
            f"support is {support!r:.60}. Give its two ends, like (0, np.inf)."
        )
    return _single("density", partial(_density, pdf, list(ends)))


def quantum(state: FieldLike, measurement: FieldLike | None = None) -> Model:
    """A quantum state, measured in a given way or in any way.

    Parameters
    ----------
    state : field
        A ket of d entries, or a d × d density matrix. QuTiP's objects count as arrays.
    measurement : field, optional
        A list of POVM elements, in which a ket stands for its projector. Without it,
        the information is that of the symmetric logarithmic derivative, and the bounds
        hold for every measurement, even of all n copies together.

    Returns
    -------
    Model

    References
    ----------
    Helstrom, "Quantum Detection and Estimation Theory".

    Braunstein and Caves, "Statistical distance and the geometry of quantum states".

    Examples
    --------
    >>> import femprior as fp
    >>> model = fp.models.quantum("[1, exp(1j*x)] / sqrt(2)")
    >>> fp.Problem(fp.interval(0, 1), model=model).fisher(0.5).round(6)
    array([[1.]])
    """
    return _single("quantum", partial(_quantum, state, measurement))


def _single(kind: str, bind: Callable[[Parameters], StatisticalModel]) -> Model:
    return Model((Summand(kind, bind),))


def _normal(
    mean: Any, spread: Any, kind: str, parameters: Parameters
) -> StatisticalModel:
    noise = model_field(parameters, spread, kind, real=kind == "sigma")
    family = VaryingNoise if noise.constant is None else FixedNoise
    return family(parameters, model_field(parameters, mean, "mean", real=False), noise)


def _counts(
    kind: Callable, spec: Any, what: str, parameters: Parameters
) -> StatisticalModel:
    return kind(parameters, model_field(parameters, spec, what))


def _quantum(spec: Any, measurement: Any, parameters: Parameters) -> StatisticalModel:
    field = model_field(parameters, spec, "state", real=False)
    if not field.shape or field.shape[1:] not in [(), (1,), field.shape[:1]]:
        raise InputError(
            f"state has shape {field.shape}. Give a ket of d entries or a d × d "
            "density matrix."
        )
    is_ket = field.shape[1:] in [(), (1,)]
    state = Ket(parameters, field) if is_ket else DensityMatrix(parameters, field)
    if measurement is None:
        return state
    return Measured(
        state, model_field(parameters, measurement, "measurement", real=False)
    )


def _density(spec: Any, ends: list[Any], parameters: Parameters) -> StatisticalModel:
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
        u = np.linspace(-2, 2, parameters.samples.shape[1])
        data, _ = DataAxis(low, high, scale=1).data(u)
        points = np.vstack([data, parameters.samples])
        # A second wrapper, so that these arbitrary data set no scale for spot checks.
        shape = Vectorised(spec, "pdf", names).checked(points).shape[:-1]
    else:
        formula = Formula(spec, names, what="pdf")
        pdf = formula.at
        shape = formula.shape
    if shape:
        raise InputError(
            f"pdf has shape {shape}. Give one number for each value of the data."
        )
    if all(end.constant is not None for end in limits):
        limits = []
    return DensityModel(parameters, pdf, DataAxis(low, high), limits, formula)
