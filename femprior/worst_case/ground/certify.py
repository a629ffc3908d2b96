"""The bound B = N² / (nM + P) of a finite-element prior and field, with every doubt counted against it."""

from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.fem.audit import Term, misfit
from femprior.fem.integrate import integrate
from femprior.fem.samples import Pieces, Samples
from femprior.result import Terms
from femprior.worst_case.ground.discrete import HUGE, Discrete

CLOSER = {1: 4, 2: 4, 3: 2}  # by dimension, how much more finely a suspect cell is searched
ROUNDING = 2e-13  # relative allowance for rounding in the basis and the sums


@dataclass(frozen=True)
class Certificate:
    """`doubt` is the share of the bound given up for quadrature error.

    `drift` is how far the assembly's rule misjudged nM, cell by cell; `pieces` are where it did.
    `residuals` (cells,) is ∫ r² for the part r of nMψ that no polynomial follows, as at a jump in F,
    and `lows` the least nM seen in each cell. At `unsettled`, if anywhere, M seems not to be integrable.
    """

    terms: Terms
    energy: float
    mass: float
    doubt: float
    drift: float
    pieces: Pieces | None
    jumps: Array
    residuals: Array
    lows: Array
    unsettled: Array | None

    @property
    def bound(self) -> float:
        return self.terms.N**2 / self.energy


def certify(
    discrete: Discrete,
    psi: Array,
    exact: tuple[float, float],
    tol: float,
    carried: float | None,
    suspect: Array,
) -> Certificate:
    """For ψ's nodal values (b, cells). `exact` is its P and its mass, if D is constant in each cell.

    For a nonlinear target N = −Σ ∫ β_j ψ D_jψ, which needs no derivative of β.
    `carried` is the relative doubt that a dense look at F on this mesh has left, and replaces another look.
    `suspect` cells have shown a jump before, and are searched more closely so as not to lose it.
    """
    operator, order, mesh = discrete.operator, discrete.order, discrete.space.mesh
    problem, slope = operator.problem, operator.problem.linear_targets
    plain = None  # P, the mass and N, if they need no quadrature
    if discrete.constant is not None and slope is not None and not mesh.curved.any():
        plain = *exact, np.vdot(slope, discrete.constant) * exact[1]
    level = None if slope is not None else _target_level(discrete, psi)
    residuals, lows = np.empty((2, mesh.size))

    def integrand(samples: Samples) -> list[Term]:
        v, value = discrete.field(samples), samples.value(order, psi)
        prior = value * value
        M = operator.information(samples, v)
        if samples.pieces is None:
            left = (problem.n * misfit(samples, (M - M[0]) * value)).clip(-HUGE, HUGE) * (value != 0)
            residuals[samples.cells] = np.einsum("qc,qc,qc->c", left, left, samples.weights)
            lows[samples.cells] = problem.n * M.min(axis=0)
        terms: list[Term] = [(M, prior)]
        if plain:
            return terms
        D = discrete.derivative(samples, v)
        score = D[:, 0] * value + np.einsum("ksqc,sqc->kqc", D[:, 1:], samples.slope(order, psi))
        terms += [(None, np.einsum("kqc,kqc->qc", score, score)), (None, prior)]
        if slope is not None:
            return [*terms, (None, np.tensordot(slope, v, 2) * prior)]
        targets = samples.finite(samples.shaped(problem.target_values(samples.points, samples.roots) - level))
        return terms + list(zip(targets, -value * score, strict=True))

    def totals(values: Array, errors: bool = False) -> Array:
        """M, P, the mass and N."""
        if plain:
            return np.array([values[0], *((0, 0, 0) if errors else plain)])
        return np.array([*values[:3], values[3:].sum()])

    def allowance(values: Array) -> Array:
        M, P, mass, N = totals(values)
        energy = problem.n * M + P
        scales = [
            energy / max(problem.n, 1e-100),
            energy,
            mass,
            *[max(abs(N), 1e-300) / 2] * (len(values) - 3),
        ]
        return tol * np.array(scales[: len(values)])

    closeness = np.where(suspect, CLOSER[mesh.dimension], problem.closeness * (carried is None))
    integrals = integrate(mesh, discrete.degree, integrand, allowance, operator.rough, closeness)
    (M, P, mass, N), errors = totals(integrals.values), totals(integrals.errors, errors=True)
    least, most = max(mass - errors[2], 0) / (1 + ROUNDING + (carried or 0)), mass + errors[2]
    terms = Terms(
        N=float(np.sign(N) * max(abs(N) - errors[3], 0) / most),
        M=float((max(M, 0) + errors[0]) / least),
        P=float((P + errors[1]) / least),
    )
    energy = problem.n * terms.M + terms.P
    doubt = 1 - terms.N**2 / energy / (N**2 / mass / (problem.n * max(M, 0) + P)) if terms.N else 1.0
    return Certificate(
        terms,
        energy,
        mass,
        doubt,
        problem.n * integrals.drift[0],
        integrals.pieces,
        integrals.jumps,
        residuals,
        lows,
        integrals.unsettled,
    )


def _target_level(discrete: Discrete, psi: Array) -> Array:
    """β (k, 1) near the peak of the prior. Subtracting it changes nothing but the rounding."""
    mesh, cell = discrete.space.mesh, np.abs(psi).max(axis=0).argmax(keepdims=True)
    theta = mesh.at(np.full((mesh.dimension, 1), 0.9 / (mesh.dimension + 1)), cell)[:, 0]
    return discrete.operator.problem.target_values(theta, mesh.roots[cell])
