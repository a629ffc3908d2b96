"""The integrands of the Gill-Levit ratio, and how accurate each integral must be."""

from collections.abc import Callable
from functools import cached_property
from math import factorial
from typing import NamedTuple

import numpy as np

from femprior.arrays import TINY, Array, finite_or_zero
from femprior.certificate.proof import LagrangeField, Proof
from femprior.certificate.rules import Term
from femprior.errors import InputError
from femprior.fem.element import lagrange
from femprior.fem.samples import Samples
from femprior.problem import Problem
from femprior.resolution.subject import Coefficient

# An N this far below its integrand is only asked for an absolute accuracy.
CANCELLED = 1e-4
# Cells across Θ: from here on, F is nearly linear in each and a lower degree will do.
FINE = 250
# The integrands of fluxes are quotients or long products, and get so many degrees more.
FLUX_DEGREES = {1: 5, 2: 2, 3: 1}


class Sums(NamedTuple):
    """The integrals, as matrices over the fields or as their traces (1, 1).

    mass = ∫ψ², N_ja = ∫ψ V_a·∇β_j, M_ab = ∫V_aᵀ F V_b and P_ab = ∫D_aψ D_bψ.
    N is called the gain.
    """

    mass: float
    N: Array
    M: Array
    P: Array
    energy: Array  # nM + P
    gross_gain: float  # the integral of the absolute value of N's integrand

    @property
    def least_gain(self) -> float:
        """An N below this is 0 but for rounding."""
        return 1e-13 * self.gross_gain


class Integrands:
    """The terms of the quadrature, in the order: the mass, the gross gain, N, M, P."""

    def __init__(self, problem: Problem, proof: Proof, matrix: bool) -> None:
        self.problem = problem
        self.proof = proof
        self.matrix = matrix
        self.mesh = mesh = proof.psi.mesh
        counts = len(problem.targets.names), len(proof.field.values)
        self.shape = counts if matrix else (1, 1)
        self.pairs = np.triu_indices(self.shape[1])
        order = max(proof.psi.order, proof.field.order)
        self.degree = 2 * order + (2 if mesh.size < FINE**mesh.dimension else 1)
        if not isinstance(proof.field, LagrangeField):
            self.degree += FLUX_DEGREES[mesh.dimension]
        # Root cells help to read a mesh's data, and mean nothing on another mesh.
        has_data = bool(problem.domain.data)
        self.knows_roots = has_data and mesh.scale is problem.domain.mesh.scale

    def __call__(self, samples: Samples) -> list[Term]:
        if self._is_polynomial and samples.pieces is None and len(samples.volume) == 1:
            return self._polynomial_terms(samples)
        psi, derivative, vectors = self.proof.at(samples)
        prior = psi * psi
        gains = self._gains(samples, psi, derivative, vectors)
        energies = self._potential(samples, psi, vectors)
        energies += map(Term, self._products(derivative, derivative))
        if self.proof.floor is not None:
            # A zero of ψ makes spikes, so the prior is checked as a coefficient is.
            divisor = np.where(prior > TINY**0.5, prior, 1)
            energies = [
                Term(density * divisor, (1 if factor is None else factor) / divisor)
                for density, factor in energies
            ]
            return [Term(np.ones_like(prior), prior), *gains, *energies]
        return [Term(prior), *gains, *energies]

    @cached_property
    def _is_polynomial(self) -> bool:
        """Whether all terms but M are polynomials on a straight cell."""
        constant_field = self.proof.field.order == 0
        linear = self.problem.targets.slope is not None
        return constant_field and linear and not self.matrix

    def _polynomial_terms(self, samples: Samples) -> list[Term]:
        """The same terms, each polynomial as its cell's mean by Parseval's identity.

        That saves a quarter of a sweep's time, and a seventh on a large mesh.
        """
        psi = self.proof.psi
        v = self.proof.field.values
        nodal = psi.values.T[:, samples.cells]
        per_volume = factorial(self.mesh.dimension)
        modes = psi.element.modes @ nodal
        mass = per_volume * (modes**2).sum(axis=0, keepdims=True)
        convection = np.einsum("ka,sac->ksc", 2 * v, samples.inverse[:, :, 0])
        slopes = psi.element.derivative_modes @ nodal
        derivative = np.einsum("ksc,smc->kmc", convection, slopes)
        kinetic = per_volume * np.einsum("kmc,kmc->c", derivative, derivative)[None]
        gain = np.vdot(np.asarray(self.problem.targets.slope), v) * mass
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
        """The error of each term that changes the bound by about the share `tol`.

        The gross gain serves only as a scale, so it may have any error.
        """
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

    @property
    def breaks(self) -> Coefficient | None:
        """A function that jumps wherever F or a target does, if that must be sought.

        On an interval the resolutions have placed every jump and kink already.
        """
        features = self.problem.features
        if self.mesh.dimension == 1:
            return None
        if self.problem.model is not None and self.problem.targets.slope is not None:
            kinked = any(each.has_inner_singularity for each in features.resolutions)
            if not (kinked or features.has_jumps):
                return None
        return self._indicator

    def _indicator(self, theta: Array, roots: Array | None) -> Array:
        own_roots = roots if self.knows_roots else None
        return self.problem.features.indicator(theta, own_roots)

    def _products(self, first: Array, second: Array) -> list[Array]:
        """The products for each pair of fields (k, ...), or their sum over a = b."""
        if not self.matrix:
            return [np.einsum("k...,k...->...", first, second)]
        return [first[a] * second[b] for a, b in zip(*self.pairs, strict=True)]

    def _gains(
        self, samples: Samples, psi: Array, derivative: Array, vectors: Array
    ) -> list[Term]:
        """The gross gain and N.

        By parts, N_ja = −∫ β_j ψ D_aψ, which needs no derivative of the targets.
        """
        if (slope := self.problem.targets.slope) is not None:
            rule = "ja,kaqc->jkqc" if self.matrix else "ka,kaqc->qc"
            gains = (np.einsum(rule, slope, vectors) * psi).reshape(-1, *psi.shape)
            return [Term(np.abs(gains).sum(axis=0)), *map(Term, gains)]
        targets = self._at(samples, self.problem.targets.values) - self._centre
        if not (finite := np.isfinite(targets).all(axis=0).ravel()).all():
            place = self.problem.place(samples.points[:, finite.argmin()])
            raise InputError(
                f"target is not finite at {place}. Give one that is defined on the "
                "whole domain."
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
        """M, with all that may jump in its coefficient."""
        information = self._information(samples)
        if isinstance(self.proof.field, LagrangeField):
            along = self._along(information, self.proof.field.at(samples))
            return [Term(psi * psi, each) for each in along]
        if information.ndim == 2:
            squares = self._products(vectors, vectors)
            return [Term(each.sum(axis=0), information) for each in squares]
        entries = information.reshape(-1, *psi.shape)
        outer = self._products(vectors[:, :, None], vectors[:, None])
        return [Term(each.reshape(entries.shape), entries) for each in outer]

    def _along(self, information: Array, v: Array) -> list[Array]:
        """v_aᵀ F v_b (q, c) for each pair of fields."""
        with np.errstate(over="ignore", invalid="ignore"):
            if information.ndim == 2:
                squares = self._products(v, v)
                along = [each.sum(axis=0) * information for each in squares]
            else:
                applied = np.einsum("ab...,kb...->ka...", information, v)
                along = [each.sum(axis=0) for each in self._products(v, applied)]
        if not np.isfinite(along[0].sum()):
            raise InputError(
                "vᵀFv overflows. Use units in which fisher and direction are closer "
                "to 1."
            )
        return along

    def _information(self, samples: Samples) -> Array:
        """F (p, p, q, c), or (q, c) for a multiple of the identity."""
        information = self._at(samples, self.problem.information, False)
        if np.isfinite(information).all():
            return information
        # The strict call steps off a single such point, or names the place.
        values = information.reshape(*information.shape[:-2], -1).copy()
        broken = ~np.isfinite(values).reshape(-1, values.shape[-1]).all(axis=0)
        values[..., broken] = self.problem.information(samples.points[:, broken])
        return samples.shaped(values)

    def _at(self, samples: Samples, f: Callable[..., Array], *more: object) -> Array:
        roots = samples.roots if self.knows_roots else None
        return samples.finite(samples.shaped(f(samples.points, roots, *more)))

    @cached_property
    def target_rounding(self) -> float:
        """The error in the targets' values, if N is taken from them."""
        if self.problem.targets.slope is not None:
            return 0.0
        return self.problem.target_rounding(self._peak)

    @cached_property
    def _centre(self) -> Array:
        """The targets (k, 1, 1) at the prior's peak, taken off to keep digits."""
        centre = self.problem.targets.values(self._peak)
        return finite_or_zero(centre)[..., None]

    @cached_property
    def _peak(self) -> Array:
        """A point (p, 1) in the cell where the prior is heaviest."""
        mesh = self.mesh
        heights = (self.proof.psi.values**2).max(axis=1)
        cell = (heights * mesh.affine[1]).argmax(keepdims=True)
        inside = 0.9 * lagrange(mesh.dimension, 1).nodes.mean(axis=1, keepdims=True)
        return mesh.at(inside, cell)[:, 0]
