"""Results built from closed forms, so that files and pictures are tested apart from the
solvers.
"""

import numpy as np

import femprior as fp
from femprior.domains.refine import refine
from femprior.fem.cellwise import interpolate
from femprior.result import Curve, MeshPrior, PointMasses, Result, Terms


def interpolant(domain, f, order=4, halvings=1, toward=None):
    """f on a mesh that is halved everywhere or, with `toward`, around that point."""
    mesh = domain.mesh
    for _ in range(halvings):
        corners = mesh.at(np.eye(mesh.dimension, mesh.dimension + 1, 1))
        near = None
        if toward is not None:
            distance = np.linalg.norm(
                corners - np.reshape(toward, (-1, 1, 1)), axis=0
            ).min(axis=1)
            near = distance < 2 * np.ptp(corners, axis=2).max(axis=0)
        mesh = refine(mesh, near)
    return interpolate(mesh, order, lambda theta, roots: f(*theta))


def result_of(distribution, dimension, **changes):
    names = (
        tuple("xyz"[:dimension])
        if dimension <= 3
        else tuple(f"x{i + 1}" for i in range(dimension))
    )
    arguments = {
        "method": "solve",
        "bound": 1 / 3,
        "discretization_error": 1e-5,
        "converged": True,
        "unknowns": 17,
        "solver": "dense",
        "n": 10.0,
        "names": names,
        "targets": names[:1],
    }
    return Result(distribution=distribution, **arguments | changes)


def bubble(*theta):
    """ψ = Π √(15/16) (1 − θᵢ²), whose square has mass 1 on (−1, 1)^p."""
    return np.prod([np.sqrt(15 / 16) * (1 - x**2) for x in theta], axis=0)


def on_cube(p, halvings=0, **changes):
    psi = interpolant(fp.box(*[(-1, 1)] * p), bubble, 2 * p, halvings)
    profiles = {
        "potential": lambda theta: 1 + theta[0] ** 2,
        "volume": lambda theta: 2 + theta[0],
    }
    extras = {
        "profiles": profiles,
        "energy": 3.0,
        "terms": Terms(1.0, 0.1, 2.0),
        "order": 2 * p,
    }
    return result_of(MeshPrior(psi), p, **extras | changes)


def on_disc():
    """Half of the mass on the rim, and the bias −θ/2."""
    psi = interpolant(fp.ball((0, 0), 1), lambda x, y: 0.4 + 0 * x, 2)
    angle = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    rim = PointMasses(np.array([np.cos(angle), np.sin(angle)]), np.full(100, 0.004))
    prior = MeshPrior(psi, boundary=rim, layer=np.arange(psi.mesh.size) == 0)
    biases = {
        "bias0": lambda theta: -theta[0] / 2,
        "bias1": lambda theta: -theta[1] / 2,
    }
    return result_of(
        prior,
        2,
        method="tighten",
        targets=("x", "y"),
        ceiling=np.inf,
        profiles=biases,
        matrix=np.eye(2),
        hint="é",
    )


def on_curve(p):
    """The bubble along the parabola y = s²/2, with the other parameters at 0.3."""
    box, s = fp.box(*[(-1, 1)] * p), np.linspace(-1, 1, 41)
    points = np.array([s, s**2 / 2, *[0.3 + 0 * s] * (p - 2)])
    psi = interpolant(fp.interval(-1, 1), bubble, 2)
    curve = Curve(
        points,
        s,
        bubble(s) ** 2,
        1 + s**2,
        psi,
        box.mesh if p <= 3 else None,
        box.bounds,
        (0.0, 0.1),
    )
    return result_of(
        curve, p, energy=3.0, profiles={"potential": lambda theta: 1 + theta[0] ** 2}
    )


def on_points():
    masses = PointMasses(
        np.array([[-2.0, 0, 2]]), np.array([0.3, 0.4, 0.3]), fp.interval(-2, 2).mesh
    )
    return result_of(
        masses,
        1,
        method="minimax",
        upper=0.34,
        profiles={"risk": lambda t: 1 / 3 - t[0] ** 2 / 50},
    )


KINDS = {
    "line": lambda: on_cube(1),
    "square": lambda: on_cube(2),
    "cube": lambda: on_cube(3),
    "disc": on_disc,
    "curve in 2": lambda: on_curve(2),
    "curve in 3": lambda: on_curve(3),
    "curve in 5": lambda: on_curve(5),
    "curve in 20": lambda: on_curve(20),
    "points": on_points,
}
