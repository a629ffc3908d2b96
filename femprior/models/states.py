"""Quantum states, with a measurement or with the information that bounds them all."""

from collections.abc import Iterator
from functools import cached_property, partial, reduce
from math import prod
from typing import Any, NoReturn

import numpy as np

from femprior.arrays import INPUT_ROUNDING, Array, all_finite, upper_triangle
from femprior.errors import InputError
from femprior.fields.derivative import exact_gradient, gradient
from femprior.fields.parameters import Parameters
from femprior.models.base import (
    Violation,
    in_batches,
    inner_products,
    model_field,
)
from femprior.models.counts import Categorical, log_of_rest
from femprior.models.explicit import Explicit
from femprior.models.gram import Gram, power_gram, purifications
from femprior.models.matrices import (
    in_eigenbasis,
    kron,
    qubit_roots,
    spectrum,
    trace_norm,
)
from femprior.models.zeros import (
    EMPTY,
    SMALL_WEIGHT,
    WEIGHT_ROUNDING,
    Weights,
    probing_step,
)

# The largest joint dimension of n copies of a mixed state whose trace distance is
# worked out, at 1e4 pairs.
MOST_COMPARED = 16
NO_LIKELIHOOD = (
    "A quantum state has no likelihood until it is measured. Give fp.models.quantum a "
    "measurement, or use ziv_zakai, van_trees, gill_levit or bayes_risk, which cover "
    "every measurement."
)


class QuantumState(Explicit):
    """A state that may be measured in any way. It has no likelihood."""

    classical = False
    overlap_rounding = WEIGHT_ROUNDING

    def __init__(self, parameters: Parameters, field: Any) -> None:
        super().__init__(parameters)
        self.field = field
        self.size = prod(field.shape)
        self.d = field.shape[0]
        self.fields = (field,)

    def exact_slopes(self, theta: Array) -> Array:
        slopes = exact_gradient(self.field, theta)
        return slopes.reshape(len(theta), *self.typical.shape[:-1], -1)

    def per_entry(self, scale: Array) -> Array:
        """All entries of a state share one scale."""
        return np.full(self.size, scale.max())

    def log_fidelity(self, first: Array, second: Array) -> Array:
        """log tr|√ρ √σ|."""

        def fidelity(pairs: Array) -> Array:
            return trace_norm(self.roots(pairs[0]).conj().mT @ self.roots(pairs[1]))

        return log_of_rest(
            1 - in_batches(fidelity, np.array([first, second]), self.size)
        )

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = ⟨ψ_i|ψ_j⟩^n with its phase, for purifications ψ of the states."""
        roots = self.roots(theta)
        found = power_gram(purifications(roots, columns), n, columns)
        work = found.work + len(roots) * (4000 + 300 * roots[0].size)
        if self.field.shape != (self.d, self.d):
            return found._replace(work=work)
        # Rounding moves the root of a small eigenvalue by more than the eigenvalue.
        values = spectrum(roots @ roots.conj().mT).clip(0)
        moved = np.sqrt(values + self.d * WEIGHT_ROUNDING) - np.sqrt(values)
        return found._replace(rounding=n * (moved**2).sum(axis=1), work=work)

    def log_overlaps(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(NO_LIKELIHOOD)

    outcomes = simulate = observed = draw = likelihood = log_overlaps


class Ket(QuantumState):
    def read(self, theta: Array) -> Array:
        return self.field(theta).reshape(self.d, -1)

    def violations(self, values: Array) -> Iterator[Violation]:
        norm = np.sqrt(inner_products(values[None])[0, 0])
        message = "The ket has norm {value} at {place}, not 1. Normalise it."
        yield Violation(np.abs(norm - 1) > INPUT_ROUNDING, norm, message)

    def formula(self, theta: Array, values: Array, slopes: Array) -> Array:
        """F_ij = 4 Re⟨∂_iψ|(1 − |ψ⟩⟨ψ|)|∂_jψ⟩."""
        along = (values.conj() * slopes).sum(axis=1, keepdims=True)
        return 4 * inner_products(slopes - values * along)

    def differences(self, theta: Array, values: Array) -> Array:
        """With the phase of the largest entry held fixed.

        A ket's global phase may jump while the state does not.
        """

        def phase(psi: Array, pivot: Array) -> Array:
            return np.sign(psi[pivot.astype(int), np.arange(len(pivot))])

        def turned(points: Array) -> Array:
            psi = self.read(points[:-1])
            return psi * phase(psi, points[-1]).conj()

        points = np.vstack([theta, np.abs(values).argmax(axis=0)])
        own = phase(values, points[-1])
        return own * gradient(turned, points, self.domain, values * own.conj())

    def signature(self, theta: Array) -> Array:
        """ρ applied to a fixed vector."""
        psi = self.checked(theta)
        return psi * (np.exp(1j * np.arange(self.d) ** 2) @ psi.conj())

    def roots(self, theta: Array) -> Array:
        psi = self.finite(theta)
        return (psi / np.linalg.norm(psi, axis=0)).T[..., None]

    def expectations(self, operators: Array, values: Array) -> Array:
        """⟨ψ|M_k|ψ⟩ (K, m) for operators (K, d, d), or (K, d, d, m)."""
        return self.response(operators, values, values) / 2

    def response(self, operators: Array, values: Array, change: Array) -> Array:
        """What a small change of the state does to the expectations: 2 Re⟨δψ|M_k|ψ⟩."""
        applied = (
            operators @ values
            if operators.ndim == 3
            else np.einsum("kabm,bm->kam", operators, values)
        )
        return 2 * np.einsum("am,kam->km", change.conj(), applied).real


class DensityMatrix(QuantumState):
    def read(self, theta: Array) -> Array:
        return self.field(theta)

    def violations(self, values: Array) -> Iterator[Violation]:
        yield from operator_violations(values[None], "The state")
        trace = values.real.trace()
        message = "The state has trace {value} at {place}, not 1. Normalise it."
        yield Violation(np.abs(trace - 1) > INPUT_ROUNDING, trace, message)

    def formula(self, theta: Array, values: Array, slopes: Array) -> Array:
        """F_ij = Σ_ab 2 Re(⟨a|∂_iρ|b⟩⟨b|∂_jρ|a⟩) / (λ_a + λ_b), in ρ's eigenvectors.

        Where the rank changes, the terms among the vanishing eigenvalues are replaced
        by their limit.
        """
        finite = all_finite(values)
        values, slopes = in_eigenbasis(np.where(finite, values, 0), slopes)
        values = np.maximum(values, 0)
        sums = values[:, None] + values
        scaled = slopes * np.sqrt(2 / np.where(sums > WEIGHT_ROUNDING, sums, EMPTY))
        fisher = inner_products(scaled)
        total = np.einsum("i,iim->m", self.parameters.width**2, fisher)
        small = (values < SMALL_WEIGHT).sum(axis=0)
        for count in set(small.tolist()) - {0}:
            if count <= self.nullity and values[count - 1].max() < WEIGHT_ROUNDING:
                continue
            at = np.flatnonzero(small == count)
            weight = values[:count, at].sum(axis=0, keepdims=True)
            block = slopes[:, :count, :count][..., at]
            slope = np.einsum("iaam->im", block).real[:, None]
            smallest = Weights(
                partial(self.smallest, count),
                self.parameters,
                probing_step(self.typical),
            )
            (replaced,), limit = smallest.limits(
                theta[:, at], weight, slope, total[at], weight < count * WEIGHT_ROUNDING
            )
            at = at[replaced]
            if at.size:
                scaled[:, :count, :count, at] = 0
                fisher[..., at] = inner_products(scaled[..., at]) + limit[..., replaced]
        return np.where(finite, fisher, np.nan)

    @cached_property
    def nullity(self) -> int:
        """How many eigenvalues are 0 at all samples. They mark no change of rank."""
        largest = spectrum(self.typical.transpose(2, 0, 1)).max(axis=0)
        return int((largest < WEIGHT_ROUNDING).sum())

    def smallest(self, count: int, theta: Array) -> Array:
        """The sum (1, m) of the least eigenvalues, which is smooth where they cross."""
        values = spectrum(self.read(theta).transpose(2, 0, 1))
        return values[None, :, :count].sum(axis=2)

    def roots(self, theta: Array) -> Array:
        if self.d == 2:
            return qubit_roots(self.finite(theta))
        values, vectors = np.linalg.eigh(np.moveaxis(self.finite(theta), -1, 0))
        values = np.where(values > self.d * WEIGHT_ROUNDING, values, 0)
        roots = vectors * np.sqrt(values / values.sum(axis=1, keepdims=True))[:, None]
        return roots[..., values.any(axis=0)]

    def confusion(self, first: Array, second: Array, n: float) -> Array | None:
        """1 − ½ tr|ρ^⊗n − σ^⊗n| (Helstrom)."""

        def distance(pairs: Array) -> Array:
            rho, sigma = (
                reduce(kron, [np.moveaxis(self.finite(theta), -1, 0)] * int(n))
                for theta in pairs
            )
            return np.abs(spectrum(rho - sigma)).sum(axis=1) / 2

        if n > 1 and (
            n * np.log2(self.d) > np.log2(MOST_COMPARED)
            or self.roots(self.parameters.samples).shape[2] == 1
        ):
            return None
        return 1 - in_batches(distance, np.array([first, second]), self.size ** int(n))

    def expectations(self, operators: Array, values: Array) -> Array:
        """tr(M_k ρ) (K, m) for operators (K, d, d), or (K, d, d, m)."""
        if operators.ndim == 3:
            return np.tensordot(operators.mT, values).real
        return np.einsum("kabm,bam->km", operators, values).real

    def response(self, operators: Array, values: Array, change: Array) -> Array:
        """What a small change of the state does to the expectations."""
        return self.expectations(operators, change)


class Measured(Categorical):
    """Born's rule, p_k = tr(M_k ρ). An element that is a ket means its projector."""

    def __init__(self, state: Ket | DensityMatrix, measurement: object) -> None:
        self.state = state
        self.field = model_field(
            state.parameters, measurement, "measurement", real=False
        )
        d = state.d
        shape = self.field.shape
        if shape[1:] not in [(d, d), (d, 1), (d,)]:
            raise InputError(
                f"measurement has shape {shape}. Give a list of {d} × {d} matrices, "
                "one per outcome."
            )
        first = state.parameters.samples[:, :1]
        self.fixed = None
        if self.field.constant is not None:
            self.require_povm(first)
            self.fixed = self.operators(first)[..., 0]
        super().__init__(state.parameters, self.born)
        self.fields = (state.field, self.field)
        state.typical = state.read(state.parameters.samples)

    def operators(self, theta: Array) -> Array:
        given = self._elements(self.field(theta))
        return given if given.shape[2] > 1 else given * given.conj().swapaxes(1, 2)

    def _elements(self, given: Array) -> Array:
        """Matrices (K, d, d, m), or kets (K, d, 1, m)."""
        return given.reshape(len(given), self.state.d, -1, given.shape[-1])

    def exact_slopes(self, theta: Array) -> Array:
        """By the product rule: first the state varies, and then the measurement."""
        state = self.state
        values = self.state.read(theta)
        operators = self.operators(theta) if self.fixed is None else self.fixed
        slopes = np.array(
            [
                state.response(operators, values, slope)
                for slope in state.exact_slopes(theta)
            ]
        )
        if self.fixed is None:
            for axis, slope in enumerate(exact_gradient(self.field, theta)):
                turned = self._elements(slope)
                if turned.shape[2] == 1:
                    # d|k⟩⟨k| has two halves, whose expectations have one real part.
                    kets = self._elements(self.field(theta))
                    turned = 2 * turned * kets.conj().swapaxes(1, 2)
                slopes[axis] += state.expectations(turned, values)
        return slopes

    def born(self, theta: Array) -> Array:
        operators = self.operators(theta) if self.fixed is None else self.fixed
        return self.state.expectations(operators, self.state.read(theta))

    def require_povm(self, theta: Array) -> None:
        operators = self.operators(theta)
        identity = np.eye(self.state.d)[..., None]
        gap = np.abs(operators.sum(axis=0) - identity).max(axis=(0, 1))
        message = (
            "measurement does not sum to the identity at {place}: it is off by "
            "{value}. List every outcome."
        )
        for violation in (
            *operator_violations(operators, "An element of measurement"),
            Violation(gap > INPUT_ROUNDING, gap, message),
        ):
            self.state.refuse(violation, theta)

    def checked(self, theta: Array) -> Array:
        # Beyond Θ, it is enough that the probabilities are valid.
        inside = self.domain.contains(theta)
        if inside.any():
            self.state.checked(theta[:, inside])
            if self.fixed is None:
                self.require_povm(theta[:, inside])
        return super().checked(theta)

    def violations(self, values: Array) -> Iterator[Violation]:
        return super().violations(values / values.sum(axis=0))


def operator_violations(operators: Array, what: str) -> Iterator[Violation]:
    """How operators (K, d, d, m) fail to be Hermitian and positive."""
    rows, columns = upper_triangle(operators.shape[1])
    mirrored = operators[:, columns, rows].conj()
    skew = np.abs(operators[:, rows, columns] - mirrored).max(axis=(0, 1))
    message = " is not Hermitian at {place}, by {value}. Check the conjugates."
    yield Violation(skew > INPUT_ROUNDING, skew, what + message)
    least = spectrum(operators.transpose(0, 3, 1, 2))[..., 0].min(axis=0)
    message = (
        " is not positive semidefinite at {place} (eigenvalue {value}). Check it, or "
        "shrink the domain."
    )
    yield Violation(least < -INPUT_ROUNDING, least, what + message)
