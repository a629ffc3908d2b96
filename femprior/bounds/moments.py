"""The integrals in the Gill-Levit bound, with their quadrature error counted against it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from femprior.arrays import Array, upper_triangle
from femprior.bounds.setting import Setting
from femprior.domains.mesh import Mesh
from femprior.domains.refine import SHORTEST
from femprior.fem.audit import Term
from femprior.fem.integrate import integrate
from femprior.fem.samples import Samples

Fields = Callable[[Samples], tuple[Array, Array, Array]]
"""ψ (q, c), D (m, q, c) and V (m, p, q, c), for the prior ∝ ψ² and fluxes ψ V of divergence ψ D."""

TINY = np.finfo(float).tiny
CANCELLED = 1e-4  # an N this far below the size of its integrand is only asked for absolute accuracy
ROUNDING = 1e-14  # and one this far below it is 0
CLEAR = 64  # shortest edges: so far from a pole, the doubt about its place hardly changes F
FARTHER, FALLING = 1000, 0.5  # distance · F must fall to this share on coming so many times nearer
ASKEW = 0.01  # fields that meet under this share of F's trace are audited by the information along them
BLURRED = 1e-7  # the relative error of F's entries, if they come from numerical derivatives
VANISHED = 1e-24  # of its largest value in the cell: the square of a field that is 0 but for rounding


@dataclass(frozen=True)
class Moments:
    """N_ja = <v_a·∇β_j>, M_ab = n<v_aᵀF v_b> and P_ab = ∫ div(π v_a) div(π v_b)/π, for m fields."""

    N: Array  # (k, m)
    M: Array  # (m, m)
    P: Array  # (m, m)
    mass: float  # ∫ψ²
    errors: tuple[Array, Array, float]  # of N, of M + P, and of the mass relatively
    divided: Array  # the cell of each piece that the quadrature needed
    pole: Array | None  # a point (p,) at which M diverges; then nothing is proved

    @cached_property
    def paired(self) -> tuple[float, Array, float]:
        """With field j for target j: the bound B = N²/(M + P), the error matrix, and B's relative error.

        The matrix t (N + Nᵀ) − t² (M + P) is a bound for any t; the best t gives it the trace B.
        """
        numerator, energy = self.N.trace(), self.M + self.P
        if self.pole is not None:
            return 0.0, np.zeros_like(energy), 1.0
        if not (numerator and (total := energy.trace()) > 0):
            return 0.0, np.zeros_like(energy), 0.0
        t = numerator / total
        error = 2 * self.errors[0].trace() / abs(numerator) + self.errors[1].trace() / total
        return float(t * numerator), t * (self.N + self.N.T) - t**2 * energy, float(error + self.errors[2])

    @property
    def bound(self) -> float:
        """The paired B, less its error."""
        value, _, error = self.paired
        return value * max(0, 1 - error)

    def combined(self) -> "Moments":
        """The moments of each target's best combination of the fields; their matrix is N (M + P)⁻¹ Nᵀ."""
        mix = np.linalg.solve(self.M + self.P, self.N.T)
        size = np.abs(mix)
        errors = self.errors[0] @ size, size.T @ self.errors[1] @ size, self.errors[2]
        return replace(self, N=self.N @ mix, M=mix.T @ self.M @ mix, P=mix.T @ self.P @ mix, errors=errors)


def moments(setting: Setting, mesh: Mesh, degree: int, fields: Fields, tol: float, rough: bool) -> Moments:
    """The moments to a relative error of about tol. If `rough`, ψ may jump inside a cell."""
    k = len(setting.centre)
    count: list[int] = []  # of the fields, known once they have been called

    def integrand(samples: Samples) -> list[Term]:
        psi, divergence, field = fields(samples)
        count[:] = [len(field)]
        return _terms(setting, samples, psi, divergence, field, rough)

    def split(values: Array) -> tuple[Array, Array, Array, float, float]:
        m = count[0]
        pairs = np.zeros((2, m, m))
        first, second = upper_triangle(m)
        pairs[:, first, second] = pairs[:, second, first] = values[2 + k * m :].reshape(2, -1)
        return values[2 : 2 + k * m].reshape(k, m), pairs[0], pairs[1], values[0], values[1]

    def allowance(values: Array) -> Array:
        numerators, potential, kinetic, mass, spread = split(values)
        size = np.sqrt(np.abs((potential + kinetic).diagonal()))
        size = np.maximum(size, CANCELLED * size.max())
        gain = np.abs(numerators / (size + TINY)).max()
        gain = max(gain, CANCELLED * np.sqrt(spread * kinetic.trace()) / (size.max() + TINY))
        pairs = (size * size[:, None])[upper_triangle(len(size))]
        return tol * np.concatenate([[mass, np.inf], *[gain * size / 2] * k, pairs, pairs]) + TINY

    closeness = 1.0 if rough else setting.problem.closeness
    found = integrate(mesh, degree, integrand, allowance, setting.rough, closeness)
    (numerators, potential, kinetic, mass, spread), errors = split(found.values), split(found.errors)
    numerators = numerators * (np.abs(numerators) > ROUNDING * np.sqrt(spread * kinetic.diagonal()))
    doubt = errors[0] / mass, (errors[1] + errors[2]) / mass, errors[3] / mass
    divided = np.empty(0, int) if found.pieces is None else found.pieces.cells
    pole = (
        found.unsettled if found.unsettled is not None and _is_pole(setting, mesh, found.unsettled) else None
    )
    return Moments(numerators / mass, potential / mass, kinetic / mass, mass, doubt, divided, pole)


def around(mesh: Mesh, point: Array, times: float = 1) -> Array:
    """Points (p, 2p) along each axis, so many times as far from a point as the quadrature can come to it."""
    steps = np.diag(times * CLEAR * SHORTEST * mesh.rounding * mesh.scale)
    return point[:, None] + np.hstack([steps, -steps])


def _is_pole(setting: Setting, mesh: Mesh, point: Array) -> bool:
    """Whether F grows about like 1/distance, or faster, toward a point inside Θ."""
    problem, near, far = setting.problem, around(mesh, point), around(mesh, point, FARTHER)
    if not (problem.n and problem.domain.contains(far).all()):
        return False
    high, low = (np.abs(problem.information(theta, strict=False)).max() for theta in (near, far))
    return not high <= FALLING * FARTHER * low


def _terms(
    setting: Setting, samples: Samples, psi: Array, divergence: Array, field: Array, rough: bool
) -> list[Term]:
    """The integrands of the mass, of Σ (β − centre)², of N, and of the upper triangles of M and P."""
    problem, information, targets = setting.problem, setting.information(samples), setting.targets(samples)
    size = information if information.ndim == 2 else np.trace(information)
    shaped = (
        field if information.ndim == 2 else np.einsum("abqc,mbqc->maqc", information / (size + TINY), field)
    )
    density, pairs = psi**2, list(zip(*upper_triangle(len(field)), strict=True))
    smooth = problem.linear_targets is not None
    terms: list[Term] = [(density, np.ones_like(psi)) if rough else (None, density)]
    terms.append((None, density * (targets**2).sum(axis=0)))
    terms += [(None, -beta * psi * d) if smooth else (beta, -psi * d) for beta in targets for d in divergence]
    # The audit wants the factor that may jump by itself: F, and 1/π unless π is a polynomial on each cell.
    scale = np.where(density > TINY**0.5, density, 1) if rough else 1.0
    plain = problem.constant_information and not rough
    products = [(field[a] * shaped[b]).sum(axis=0) for a, b in pairs]
    # The audit looks for a skin of F only beside an exact zero.
    products = [x * (np.abs(x) > VANISHED * np.abs(x).max(axis=0)) for x in products]
    parts = [(size, product) for product in products]
    if information.ndim > 2 and not plain:
        widths = np.ptp(problem.domain.bounds, axis=0)
        parts = [
            _along(samples, information, widths, field[a], field[b], *part)
            for part, (a, b) in zip(parts, pairs, strict=True)
        ]
    terms += [(None, a * b) if plain else (a / scale, scale * b) for a, b in parts]
    products = [divergence[a] * divergence[b] for a, b in pairs]
    return terms + [(1 / scale if rough else None, scale * product) for product in products]  # type: ignore[misc]


def _along(
    samples: Samples, information: Array, widths: Array, u: Array, v: Array, size: Array, product: Array
) -> tuple[Array, Array]:
    """uᵀFv = size · product as a coefficient and a density.

    F's trace tells nothing about a flux along a wall at which F is infinite across it. There the coefficient
    is the information along the flux, and a probe so near the wall that this is lost in F's error is ignored.
    """
    square = ((u**2 + v**2) / widths[:, None, None] ** 2).sum(axis=0) / 2
    trace, value = np.einsum("aaqc,a->qc", information, widths**2), size * product
    askew = np.abs(value).sum(axis=0) < ASKEW * (trace * square).sum(axis=0)
    if not askew.any():
        return size, product
    along = np.where(square > 0, value / (square + TINY), trace)
    lost = np.abs(value) < BLURRED * np.einsum("abqc,aqc,bqc->qc", np.abs(information), np.abs(u), np.abs(v))
    lost[: len(lost) - samples.rule.probes] = False
    return np.where(askew, np.where(lost, along[:1], along), size), np.where(askew, square, product)
