"""The integrands of the Gill-Levit ratio, and how accurate each integral must be."""

from collections.abc import Callable
from functools import cached_property
from math import factorial
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.certificate.proof import LagrangeField, Proof
from femprior.certificate.rules import Term
from femprior.errors import InputError
from femprior.fem.element import lagrange
from femprior.fem.samples import Samples
from femprior.problem import Problem

TINY = np.finfo(float).tiny
CANCELLED = (
    1e-4  # an N this far below its integrand is only asked for an absolute accuracy
)
FINE = 250  # cells across Θ: from here on, F is nearly linear in each and a lower degree will do


class Sums(NamedTuple):
    """∫ψ², and N_ja = ∫ψ V_a·∇β_j, M_ab = ∫V_aᵀ F V_b and P_ab = ∫D_aψ D_bψ, or their traces as 1 × 1."""

    mass: float
    N: Array
    M: Array
    P: Array
    energy: Array  # nM + P
    gross_gain: float  # N with no cancellation

    @property
    def least_gain(self) -> float:
        """An N below this is 0 but for rounding."""
        return 1e-13 * self.gross_gain


class Integrands:
    """The terms of the quadrature, in the order: the mass, the gross gain, N, M, P."""

    def __init__(
        self,
        problem: Problem,
        proof: Proof,
        matrix: bool,
        root: Callable[[Samples], Array] | None = None,
        observer: Callable[[Samples, Array, Array], None] | None = None,
    ) -> None:
        self.problem, self.proof, self.root, self.observer = (
            problem,
            proof,
            root,
            observer,
        )
        self.mesh = mesh = proof.psi.mesh
        fields, targets = len(proof.field.values), len(problem.target_names)
        self.matrix = matrix
        self.shape = (targets, fields) if matrix else (1, 1)
        self.pairs = np.triu_indices(self.shape[1])
        order = max(proof.psi.order, proof.field.order)
        self.degree = 2 * order + (2 if mesh.size < FINE**mesh.dimension else 1)
        if not isinstance(proof.field, LagrangeField):
            self.degree += (5, 2, 1)[
                mesh.dimension - 1
            ]  # their integrands are quotients or long products
        # Root cells only help to read the mesh's data, and mean nothing on another mesh.
        self.knows_roots = (
            bool(problem.domain.data) and mesh.scale is problem.domain.mesh.scale
        )

    def fields(self, samples: Samples) -> tuple[Array, Array, Array]:
        """ψ, Dψ and V."""
        return self.proof.at(samples, None if self.root is None else self.root(samples))

    def __call__(self, samples: Samples) -> list[Term]:
        if self._is_polynomial and samples.pieces is None and len(samples.volume) == 1:
            return self._polynomial_terms(samples)
        psi, derivative, vectors = self.fields(samples)
        prior = psi * psi
        # A prior that is no polynomial may jump, and is then a coefficient to be checked like F.
        divisor = None if self.root is None else np.where(prior > TINY**0.5, prior, 1)
        mass = Term(prior) if divisor is None else Term(np.ones_like(prior), prior)
        kinetic = [
            _divided(Term(each), divisor)
            for each in self._products(derivative, derivative)
        ]
        potential = [
            _divided(each, divisor) for each in self._potential(samples, psi, vectors)
        ]
        return [
            mass,
            *self._gains(samples, psi, derivative, vectors),
            *potential,
            *kinetic,
        ]

    @cached_property
    def _is_polynomial(self) -> bool:
        """Whether all terms but M are polynomials on a straight cell."""
        return (
            not (self.proof.field.order or self.matrix)
            and self.problem.linear_targets is not None
        )

    def _polynomial_terms(self, samples: Samples) -> list[Term]:
        """The same terms, with each polynomial given as its mean over the cell, by Parseval's identity."""
        psi, v = self.proof.psi, self.proof.field.values
        nodal, inverse_volume = (
            psi.values.T[:, samples.cells],
            factorial(self.mesh.dimension),
        )
        slopes = psi.element.derivative_modes @ nodal
        derivative = np.einsum(
            "ksc,smc->kmc",
            np.einsum("ka,sac->ksc", 2 * v, samples.inverse[:, :, 0]),
            slopes,
        )
        mass = inverse_volume * ((psi.element.modes @ nodal) ** 2).sum(
            axis=0, keepdims=True
        )
        kinetic = inverse_volume * np.einsum("kmc,kmc->c", derivative, derivative)[None]
        gain = np.vdot(np.asarray(self.problem.linear_targets), v) * mass
        potential = self._potential(samples, samples.value(psi.order, psi.values.T), v)
        return [Term(mass), Term(np.abs(gain)), Term(gain), *potential, Term(kinetic)]

    def sums(self, values: Array) -> Sums:
        """The values of the terms, by name."""
        gains, pairs = np.split(values[2:], [np.prod(self.shape)])
        both = np.zeros((2, self.shape[1], self.shape[1]))
        both[:, *self.pairs] = both[:, *self.pairs[::-1]] = pairs.reshape(2, -1)
        energy = both[1] + (self.problem.n * both[0] if self.problem.n else 0)
        return Sums(
            values[0], gains.reshape(self.shape), both[0], both[1], energy, values[1]
        )

    def allowance(self, values: Array, tol: float) -> Array:
        """The error of each term that changes the bound by about the share `tol`."""
        sums = self.sums(values)
        sizes = np.sqrt(np.abs(sums.energy.diagonal()))
        sizes = np.maximum(sizes, CANCELLED * sizes.max()) + TINY
        gain = max(
            np.abs(sums.N / sizes).max(), CANCELLED * sums.gross_gain / sizes.max()
        )
        energies = np.outer(sizes, sizes)[self.pairs]
        gains = np.tile(gain * sizes / 2, self.shape[0])
        with np.errstate(over="ignore"):
            potentials = energies / max(self.problem.n, TINY)
        return tol * np.concatenate([[sums.mass, np.inf], gains, potentials, energies])

    def breaks(self, theta: Array, roots: Array | None) -> Array:
        """A function that jumps wherever F or a target does."""
        return self.problem.indicator(theta, roots if self.knows_roots else None)

    def _products(self, first: Array, second: Array) -> list[Array]:
        """first_a · second_b for each pair of fields (k, ...), or the sum over a = b."""
        if not self.matrix:
            return [np.einsum("k...,k...->...", first, second)]
        return [first[a] * second[b] for a, b in zip(*self.pairs, strict=True)]

    def _gains(
        self, samples: Samples, psi: Array, derivative: Array, vectors: Array
    ) -> list[Term]:
        """The gross gain and N. By parts, N_ja = −∫ β_j ψ D_aψ, which needs no derivative of the targets."""
        if (slope := self.problem.linear_targets) is not None:
            rule = "ja,kaqc->jkqc" if self.matrix else "ka,kaqc->qc"
            gains = (np.einsum(rule, slope, vectors) * psi).reshape(-1, *psi.shape)
            return [Term(np.abs(gains).sum(axis=0)), *map(Term, gains)]
        targets = self._at(samples, self.problem.target_values) - self._centre
        if not (finite := np.isfinite(targets).all(axis=0).ravel()).all():
            place = self.problem.place(samples.points[:, finite.argmin()])
            raise InputError(
                f"target is not finite at {place}. Give one that is defined on the whole domain."
            )
        outflow = -psi * derivative
        gross = Term(np.abs(targets).sum(axis=0) * np.abs(outflow).sum(axis=0))
        if self.matrix:
            return [
                gross,
                *(Term(each, target) for target in targets for each in outflow),
            ]
        return [gross, Term(outflow, targets)]

    def _potential(self, samples: Samples, psi: Array, vectors: Array) -> list[Term]:
        """M, with all that may be rough in its coefficient."""
        information = self._at(samples, self.problem.information, False)
        if not np.isfinite(
            information.sum()
        ):  # this steps off a single such point, or names the place
            broken = ~np.isfinite(information).reshape(-1, psi.size).all(axis=0)
            information = information.reshape(*information.shape[:-2], -1).copy()
            information[..., broken] = self.problem.information(
                samples.points[:, broken]
            )
            information = samples.shaped(information)
        field, scalar = self.proof.field, information.ndim == 2
        if isinstance(field, LagrangeField):
            v = field.at(samples)
            with np.errstate(over="ignore", invalid="ignore"):
                if scalar:
                    along = [
                        each.sum(axis=0) * information for each in self._products(v, v)
                    ]
                else:
                    applied = np.einsum("ab...,kb...->ka...", information, v)
                    along = [each.sum(axis=0) for each in self._products(v, applied)]
            if not np.isfinite(along[0].sum()):
                raise InputError(
                    "vᵀFv overflows. Use units in which fisher and direction are closer to 1."
                )
            if self.observer is not None and samples.pieces is None:
                self.observer(samples, along[0], psi)
            return [Term(psi * psi, each) for each in along]
        if scalar:
            return [
                Term(each.sum(axis=0), information)
                for each in self._products(vectors, vectors)
            ]
        entries = information.reshape(-1, *psi.shape)
        outer = self._products(vectors[:, :, None], vectors[:, None])
        return [Term(each.reshape(entries.shape), entries) for each in outer]

    def _at(self, samples: Samples, f: Callable[..., Array], *more: object) -> Array:
        roots = samples.roots if self.knows_roots else None
        return samples.finite(samples.shaped(f(samples.points, roots, *more)))

    @cached_property
    def _centre(self) -> Array:
        """The targets (k, 1, 1) where the prior is heaviest. Subtracting them changes only the rounding."""
        mesh, values = self.mesh, self.proof.psi.values
        cell = ((values**2).max(axis=1) * mesh.affine[1]).argmax(keepdims=True)
        inside = 0.9 * lagrange(mesh.dimension, 1).nodes.mean(axis=1, keepdims=True)
        centre = self.problem.target_values(mesh.at(inside, cell)[:, 0])
        return np.nan_to_num(centre, posinf=0, neginf=0)[..., None]


def _divided(term: Term, divisor: Array | None) -> Term:
    """The same integrand, with 1/divisor moved into its coefficient."""
    if divisor is None:
        return term
    return Term(
        term.density * divisor,
        (1 if term.coefficient is None else term.coefficient) / divisor,
    )
