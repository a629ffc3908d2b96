"""Likelihood bounds, the minimax bracket, and the race with QuanEstimation's QZZB."""

from collections.abc import Callable
from functools import partial

import numpy as np
from harness import Job, Race
from quanestimation_peer import load
from scipy import stats

import femprior as fp
from femprior.bounds import (
    bayes_risk,
    expected_cramer_rao,
    weinstein,
    weiss_weinstein,
    ziv_zakai,
)
from femprior.models import bernoulli, density, normal, poisson, quantum

QUBIT_ZIV_ZAKAI = 0.0284733477
# The coarsest grid of odd size on which QZZB is within 1e-6 of that value, relatively.
THEIR_POINTS = 101
UNIT, DISC = fp.interval(0, 1), fp.ball((0, 0), 1)


def qubit(x):
    """QuanEstimation's example: the Bloch vector (cos²x, sin x, sin x cos x)."""
    a, b, c = np.cos(x) ** 2, np.sin(x), np.sin(x) * np.cos(x)
    return [[(1 + c) / 2, (a - 1j * b) / 2], [(a + 1j * b) / 2, (1 - c) / 2]]


def at_n(
    method: Callable, domain: fp.Domain, model: fp.models.Model, n: int, size: int
) -> Callable[[], object]:
    """The method with a uniform prior. The large job has ten times the data."""
    return partial(method, fp.Problem(domain, model=model, n=n * size, target="all"), 1)


def tone(size: int) -> Callable[[], object]:
    times = np.arange(32 * size)[:, None] / 1000 / size
    model = normal(lambda f: np.sqrt(0.1 / size) * np.exp(2j * np.pi * f * times))
    return partial(fp.compare, fp.Problem(fp.interval(-250, 250), model=model), 1)


def command(name: str, n: int, *more: str) -> Callable[[int], list[str]]:
    return lambda size: [
        name,
        "--box",
        "0:1",
        "--model",
        "bernoulli(x)",
        "-n",
        str(n * size),
        *more,
    ]


def our_qubit() -> Callable[[], float]:
    prior = stats.norm(0, 0.2)

    def run() -> float:
        problem = fp.Problem(fp.interval(-np.pi / 2, np.pi / 2), model=quantum(qubit))
        return abs(ziv_zakai(problem, prior).bound / QUBIT_ZIV_ZAKAI - 1)

    return run


def their_qubit() -> Callable[[], float]:
    qzzb, x = load("QZZB"), np.linspace(-np.pi / 2, np.pi / 2, THEIR_POINTS)
    prior, states = stats.norm(0, 0.2).pdf(x), [np.array(qubit(at)) for at in x]
    return lambda: abs(qzzb([x], prior, states) / QUBIT_ZIV_ZAKAI - 1)


def bracket(
    low: float, high: float, model: fp.models.Model, n: int, exact: float
) -> Callable[[], float]:
    return lambda: abs(
        fp.minimax(fp.Problem(fp.interval(low, high), model=model, n=n), tol=1e-4).bound
        / exact
        - 1
    )


CASES = {
    "bayes_risk, Bernoulli": (bayes_risk, UNIT, bernoulli("x"), 1000),
    "bayes_risk, Poisson": (bayes_risk, UNIT, poisson("9*x"), 1000),
    "bayes_risk, normal": (bayes_risk, UNIT, normal("x"), 1000),
    "bayes_risk, density (sampled)": (
        bayes_risk,
        UNIT,
        density("1 / (pi + pi*(data - x)^2)", "(-inf, inf)"),
        10,
    ),
    "bayes_risk, pure qubits": (bayes_risk, UNIT, quantum(qubit), 100),
    "weiss_weinstein, Poisson": (weiss_weinstein, UNIT, poisson("1 + x"), 1000),
    "weiss_weinstein, moving edge": (
        weiss_weinstein,
        UNIT,
        density("exp(x - data)", ("x", np.inf)),
        10,
    ),
    "weiss_weinstein, disc": (weiss_weinstein, DISC, normal("[x, y]"), 10),
    "weiss_weinstein, cube": (
        weiss_weinstein,
        UNIT * UNIT * UNIT,
        normal("[x, y, z]"),
        10,
    ),
    "weinstein, given the data": (
        partial(weinstein, given="data"),
        UNIT,
        bernoulli("x"),
        1000,
    ),
    "weinstein, given the parameter": (
        partial(weinstein, given="parameter"),
        UNIT,
        normal("x"),
        1000,
    ),
    "ziv_zakai, Bernoulli": (ziv_zakai, UNIT, bernoulli("x"), 1000),
    "ziv_zakai, two Poisson counts": (
        ziv_zakai,
        UNIT,
        poisson("[1 + x, 2 - x^2]"),
        1000,
    ),
    "expected_cramer_rao, disc": (
        expected_cramer_rao,
        DISC,
        normal("[x, y]", "2 + x"),
        10,
    ),
}
JOBS = [
    *(Job(name, partial(at_n, *case)) for name, case in CASES.items()),
    Job(
        "minimax, Bernoulli",
        partial(
            at_n, lambda problem, _: fp.minimax(problem), UNIT, bernoulli("x"), 1000
        ),
        command("minimax", 1000),
    ),
    Job(
        "compare, Bernoulli",
        partial(at_n, fp.compare, UNIT, bernoulli("x"), 100),
        command("compare", 100, "--prior", "1"),
    ),
    Job("compare, frequency of a tone", tone),
]
RACES = [
    Race("quantum Ziv-Zakai to 1e-6", our_qubit, 5, "QuanEstimation QZZB", their_qubit),
    Race(
        "minimax to 1e-4, normal mean in ±0.5",
        partial(bracket, -0.5, 0.5, normal("x"), 1, 0.198986),
        2,
    ),
    Race(
        "minimax to 1e-4, normal mean in ±1",
        partial(bracket, -1, 1, normal("x"), 1, 0.449600),
        2,
    ),
    Race(
        "minimax to 1e-4, binomial",
        partial(bracket, 0, 1, bernoulli("x"), 10, 0.25 / (1 + 10**0.5) ** 2),
        2,
    ),
]
