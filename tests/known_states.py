"""Ground states known without femprior, and coarse meshes on which to miss them."""

import warnings

import made_meshes
import numpy as np
from scipy import special
from scipy.linalg import eigvalsh
from scipy.optimize import brentq

import femprior as fp

KINDS = {1: "line", 2: "triangle", 3: "tetra"}
ROUNDING = 1e-11  # of an exact value, as computed here


def rough_cube(dimension, side, seed=0, low=0.0, high=1.0):
    """The cube (low, high)^p in simplices, with its nodes moved at random within their
    faces.
    """

    def move(x):
        shifts = np.random.default_rng(seed).uniform(-0.2, 0.2, x.shape) / side
        return low + (high - low) * (x + shifts * ((x > 0) & (x < 1)))

    return fp.read_mesh(made_meshes.mesh(KINDS[dimension], side, move))


def spectral_energy(potential, low, high, modes=120):
    """The lowest E of −4ψ'' + potential ψ = Eψ, in integrated Legendre polynomials."""
    nodes, weights = np.polynomial.legendre.leggauss(2 * modes)
    legendre, k = np.polynomial.legendre.legvander(nodes, modes + 1), np.arange(modes)
    half, basis = (
        (high - low) / 2,
        (legendre[:, 2:] - legendre[:, :-2]) / np.sqrt(4 * k + 6),
    )
    H = (
        4 / half**2 * np.eye(modes)
        + basis.T * (weights * potential(low + half * (nodes + 1))) @ basis
    )
    return 1 / eigvalsh(basis.T * weights @ basis, H)[-1]


def step_energy(place, height):
    """The lowest E on (0, 1) for a potential that steps from 0 to `height`: ψ′/ψ
    matches there.
    """

    def mismatch(energy):
        k, q = np.sqrt(energy) / 2, np.sqrt(complex(height - energy)) / 2
        return k / np.tan(k * place) + (q / np.tanh(q * (1 - place))).real

    ceiling = min((2 * np.pi / place) ** 2, height + (2 * np.pi / (1 - place)) ** 2)
    return brentq(mismatch, 4 * np.pi**2, ceiling * (1 - 1e-12), xtol=1e-13)


def round_step_energy(dimension, radius, height):
    """The same in the unit ball, for a step at a radius. In 3-D rψ solves the problem
    on (0, 1).
    """
    if dimension == 3:
        return step_energy(radius, height)

    def mismatch(energy):
        k, q = np.sqrt(energy) / 2, np.sqrt(complex(height - energy)) / 2
        value = special.kv(0, q * radius) * special.iv(0, q) - special.iv(
            0, q * radius
        ) * special.kv(0, q)
        slope = special.kv(1, q * radius) * special.iv(0, q) + special.iv(
            1, q * radius
        ) * special.kv(0, q)
        return (
            k * special.j1(k * radius) * value.real
            - special.j0(k * radius) * (q * slope).real
        )

    trials = np.linspace(20, (2 * special.jn_zeros(0, 1)[0] / radius) ** 2, 200)
    first = np.flatnonzero(np.diff(np.sign([mismatch(energy) for energy in trials])))[0]
    return brentq(mismatch, *trials[first : first + 2], xtol=1e-13)


def solve_anyway(problem, **options):
    """`solve`, which must warn exactly when it does not converge."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fp.ConvergenceWarning)
        result = fp.solve(problem, **options)
    assert [warning.category for warning in caught] == [fp.ConvergenceWarning] * (
        not result.converged
    )
    return result


def assert_meets(result, exact, tol, rounding=ROUNDING, from_below=True):
    """The bound is within `tol` of the exact one, on the safe side, and its error
    estimate is honest.
    """
    shortfall = 1 - result.bound / exact
    assert result.converged and result.discretization_error <= tol
    assert abs(shortfall) <= min(tol, 3 * result.discretization_error) + rounding
    assert shortfall >= -rounding or not from_below
