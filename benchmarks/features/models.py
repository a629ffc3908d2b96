"""Every kind of model's Fisher information, and a race with QuanEstimation's QFIM."""

from collections.abc import Callable
from functools import partial

import numpy as np
from harness import Job, Race
from quanestimation_peer import load

import femprior as fp
from femprior.models import bernoulli, categorical, density, normal, poisson, quantum

LINE = (-np.inf, np.inf)
PIXELS, LEVELS = np.linspace(-6, 6, 64)[:, None], np.arange(8)[:, None]
ALONG_X = [[[0.5, 0.5], [0.5, 0.5]], [[0.5, -0.5], [-0.5, 0.5]]]
TWO_SOURCES = "(exp(-(data - x/2)^2/2) + exp(-(data + x/2)^2/2)) / sqrt(8*pi)"
STATES = 10_000


def qubit(x):
    """The Bloch vector (cos x, sin x, 0)/2, whose information is 1/4."""
    coherence = np.exp(-1j * x) / 4
    return [[0.5, coherence], [coherence.conj(), 0.5]]


def qudit(x):
    psi = np.exp(1j * LEVELS * x) / np.sqrt(8)
    return psi[:, None] * psi.conj() / 2 + np.eye(8)[..., None] / 16


def information(model: fp.models.Model, points: int, size: int) -> Callable[[], object]:
    """The problem is made anew in each call, so that nothing is cached."""
    x = np.linspace(0.01, 0.99, points * size)
    return lambda: fp.Problem(fp.interval(0, 1), model=model).fisher(x)


def imaging(size: int) -> Callable[[], object]:
    model = density(TWO_SOURCES, LINE)
    return lambda: fp.solve(fp.Problem(fp.interval(0, 4), model=model, n=1e4 * size))


def imaging_command(size: int) -> list[str]:
    return [
        "solve",
        "--box",
        "0:4",
        "--model",
        f"density({TWO_SOURCES}, (-inf, inf))",
        "-n",
        str(10_000 * size),
    ]


def regularity(size: int) -> Callable[[], object]:
    pixels = np.linspace(-6, 6, 64 * size)[:, None]
    model = poisson(lambda x, y: 1 + y * np.exp(-((pixels - x) ** 2)))
    return lambda: fp.Problem(
        fp.box((-1, 1), (1, 2)), model=model, target="x"
    ).require_regular()


def our_qubits() -> Callable[[], float]:
    x = np.linspace(-1, 1, STATES)
    return lambda: np.abs(
        4 * fp.Problem(fp.interval(-1, 1), model=quantum(qubit)).fisher(x) - 1
    ).max()


def their_qubits() -> Callable[[], float]:
    qfim, x = load("QFIM"), np.linspace(-1, 1, STATES)
    states = [np.array(qubit(at)) for at in x]
    slopes = [state * np.array([[0, -1j], [1j, 0]]) for state in states]
    return lambda: max(
        abs(4 * qfim(rho, [slope]) - 1)
        for rho, slope in zip(states, slopes, strict=True)
    )


MODELS = {
    "normal, 8 complex samples": (normal(lambda x: np.exp(1j * LEVELS * x)), 10_000),
    "normal, varying covariance": (
        normal("[x, x^2]", covariance="[[2, x], [x, 1 + x]]"),
        10_000,
    ),
    "poisson, 64 pixels": (poisson(lambda x: np.exp(-((PIXELS - x) ** 2))), 10_000),
    "bernoulli": (bernoulli("cos(x)^2"), 100_000),
    "categorical": (categorical("[x^2, 2*x*(1 - x), (1 - x)^2]"), 100_000),
    "density": (density(TWO_SOURCES, LINE), 100_000),
    "ket": (quantum(lambda x: np.exp(1j * LEVELS * x) / np.sqrt(8)), 10_000),
    "density matrix, 8 levels": (quantum(qudit), 1_000),
    "measured qubit": (quantum(qubit, ALONG_X), 10_000),
    "sum": (normal("x") + poisson("1 + x") + quantum(qubit), 10_000),
}
JOBS = [
    *(
        Job(f"information: {name}", partial(information, *case))
        for name, case in MODELS.items()
    ),
    Job("regularity check, Poisson pixels", regularity),
    Job("solve from a density", imaging, imaging_command),
]
RACES = [
    Race(
        "quantum information of 10,000 qubits",
        our_qubits,
        5,
        "QuanEstimation QFIM",
        their_qubits,
    )
]
