"""Experiments as their users state them, with a count of the model's evaluations.

They use only what version 0.2.0 has, so that it can be timed on them too.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

import femprior as fp
from femprior import models

evaluations = 0


@dataclass(frozen=True)
class Experiment:
    """`ranges` is a box by its parameters' names, or any other domain."""

    ranges: object
    model: object
    n: float = 1
    target: str | list[str] = "all"

    def problem(self) -> fp.Problem:
        domain = fp.box(**self.ranges) if isinstance(self.ranges, dict) else self.ranges
        return fp.Problem(domain, model=self.model, n=self.n, target=self.target)


def counted(function: Callable) -> Callable:
    """The function, with the points at which it is called added to `evaluations`."""

    def wrapper(*theta):
        global evaluations
        evaluations += np.size(theta[-1])
        return function(*theta)

    return wrapper


def pixel_shares(edges, centre, width=1.0):
    """The share of a Gaussian spot in each pixel."""
    return np.diff(special.ndtr((edges - centre) / width), axis=0)


def distances(x, y, east, north):
    """From anchors that hang 2 m above the floor."""
    east, north = np.array([east, north])[:, :, None]
    return np.sqrt((x - east) ** 2 + (y - north) ** 2 + 4)


def two_sources(pixels=24):
    """The separation of two sources, with an unknown centroid and share of light."""
    edges = np.linspace(-6, 6, pixels + 1)[:, None]

    def rates(separation, centroid, share):
        left = pixel_shares(edges, centroid - separation / 2)
        right = pixel_shares(edges, centroid + separation / 2)
        return share * left + (1 - share) * right + 1e-4 * 24 / pixels

    ranges = {"separation": (0, 2), "centroid": (-0.5, 0.5), "share": (0.3, 0.7)}
    return Experiment(ranges, models.poisson(counted(rates)), 10_000, "separation")


def molecule(target="z"):
    """The depth of one molecule, through an astigmatic lens on 11 × 11 pixels."""
    edges = np.linspace(-5.5, 5.5, 12)[:, None]

    def rates(x, y, z, photons, background):
        across = pixel_shares(edges, x, 1.2 * np.hypot(1, (z - 0.25) / 0.4))
        along = pixel_shares(edges, y, 1.2 * np.hypot(1, (z + 0.25) / 0.4))
        return (photons * across[:, None] * along + background).reshape(121, -1)

    ranges = {
        "x": (-0.5, 0.5),
        "y": (-0.5, 0.5),
        "z": (-0.6, 0.6),
        "photons": (300, 1000),
        "background": (5, 20),
    }
    return Experiment(ranges, models.poisson(counted(rates)), 1, target)


def molecule_xyz():
    """The same molecule's whole position, with pixels of 0.1 µm."""
    return molecule(["0.1 * x", "0.1 * y", "z"])


def arrival():
    """A bearing in degrees from 8 antennas, with an unknown amplitude and phase."""
    antennas = np.arange(8)[:, None]

    def mean(angle, amplitude, phase):
        delays = np.pi * antennas * np.sin(np.radians(angle))
        return amplitude * np.exp(1j * (phase + delays))

    ranges = {"angle": (0, 90), "amplitude": (1, 2), "phase": (-np.pi, np.pi)}
    return Experiment(ranges, models.normal(counted(mean)), 10, "angle")


def tone():
    """A frequency in Hz at −10 dB, with an unknown phase."""
    times = np.arange(32)[:, None] / 1000

    def mean(f, phase):
        return np.sqrt(0.1) * np.exp(1j * (2 * np.pi * f * times + phase))

    ranges = {"f": (-250, 250), "phase": (0, 2 * np.pi)}
    return Experiment(ranges, models.normal(counted(mean)), 1, "f")


def beacons_in_line():
    """A position in metres, from three beacons that are almost in line."""
    mean = counted(lambda x, y: distances(x, y, [0, 10, 20], [4, 4.3, 4]))
    return Experiment({"x": (0, 20), "y": (0, 8)}, models.normal(mean, 0.3))


def clock_offset():
    """A position in metres, from four ranges with a common unknown offset."""

    def mean(x, y, offset):
        return distances(x, y, [0, 20, 0, 20], [0, 0, 20, 20]) + offset

    ranges = {"x": (0, 20), "y": (0, 20), "offset": (-5, 5)}
    return Experiment(ranges, models.normal(counted(mean), 0.1), 1, ["x", "y"])


def ramsey():
    """A detuning in kHz, from both quadratures after a wait of 10 µs."""
    fringes = "[cos(2*pi*detuning/100), sin(2*pi*detuning/100)]"
    model = models.bernoulli(f"(1 + exp(-1) * {fringes}) / 2")
    return Experiment({"detuning": (0, 110)}, model, 100)


def simulated_qubit():
    """A state that a simulator gives one point at a time."""

    def state(field):
        ket = linalg.expm(-1j * np.array([[field, 0.5], [0.5, -field]])) @ [1, 1]
        return 0.4 * np.outer(ket, ket.conj()) + 0.1 * np.eye(2)

    return Experiment({"x": (0, 2)}, models.quantum(fp.pointwise(counted(state))), 100)


def trinomial():
    """Three probabilities, from ten draws."""
    shares = ["x", "y", "1 - x - y"]
    triangle = fp.polygon([(0, 0), (1, 0), (0, 1)])
    return Experiment(triangle, models.categorical(shares), 10, shares)


def student_t():
    """The centre of a density with heavy tails."""
    model = models.density(lambda y, x: stats.t.pdf(y, 3, x), (-np.inf, np.inf))
    return Experiment({"x": (-5, 5)}, model, 20)


def long_tone(samples=10_000):
    """A frequency from a long record."""
    times = np.arange(samples)[:, None] / samples
    mean = counted(lambda f: np.exp(2j * np.pi * f * times))
    return Experiment({"f": (0, 100)}, models.normal(mean, 0.3 * np.sqrt(samples)))


def lifetime():
    """A fluorescence lifetime in ns, with an unknown brightness and background."""
    edges = np.linspace(0, 12.5, 65)[:, None]

    def rates(lifetime, photons, background):
        return -photons * np.diff(np.exp(-edges / lifetime), axis=0) + background

    ranges = {"lifetime": (0.5, 5), "photons": (200, 2000), "background": (0.1, 2)}
    return Experiment(ranges, models.poisson(counted(rates)), 1, "lifetime")


def resonance():
    """The centre of a Lorentzian dip, with an unknown width and contrast."""
    detunings = np.linspace(-20, 20, 41)[:, None]

    def rates(centre, width, contrast):
        return 1 - contrast / (1 + ((detunings - centre) / width) ** 2)

    ranges = {"centre": (-8, 8), "width": (3, 6), "contrast": (0.05, 0.2)}
    return Experiment(ranges, models.poisson(counted(rates)), 5000, "centre")


def dose_response():
    """The midpoint and the slope of a logistic curve, from seven doses."""
    doses = np.linspace(-3, 3, 7)[:, None]
    chance = counted(lambda middle, slope: special.expit(slope * (doses - middle)))
    ranges = {"middle": (-1.5, 1.5), "slope": (0.5, 3)}
    return Experiment(ranges, models.bernoulli(chance), 20)


def bearings():
    """A position in a round hall, from the bearings at three stations outside."""
    east, north = np.array([[-12, -12, -15], [-9, 9, 0]])[:, :, None]
    mean = counted(lambda x, y: np.arctan2(y - north, x - east))
    return Experiment(fp.ball((0, 0), 8), models.normal(mean, 0.02))


def rabi():
    """A Rabi frequency from a simulator of a damped qubit, read at six times."""

    def chance(rabi):
        bloch = np.array([[-0.1, -rabi], [rabi, -0.2]])
        return [(1 - linalg.expm(bloch * t)[1, 1]) / 2 for t in (1, 2, 3, 5, 8, 13)]

    model = models.bernoulli(fp.pointwise(counted(chance)))
    return Experiment({"rabi": (0.2, 2)}, model, 30)


EXPERIMENTS = {
    make.__name__: make
    for make in (
        two_sources,
        molecule,
        molecule_xyz,
        arrival,
        tone,
        beacons_in_line,
        clock_offset,
        ramsey,
        simulated_qubit,
        trinomial,
        student_t,
        long_tone,
        lifetime,
        resonance,
        dose_response,
        bearings,
        rabi,
    )
}
