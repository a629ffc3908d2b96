"""Quantum states, with a measurement or with the information that bounds them all."""

from collections.abc import Iterator
from functools import cached_property, reduce
from math import prod
from typing import Any, NoReturn

import numpy as np

from femprior.arrays import INPUT_ROUNDING, Array, all_finite, in_batches
from femprior.errors import InputError
from femprior.fields import Field
from femprior.fields.derivative import GRADIENT_ERROR
from femprior.fields.parameters import Parameters
from femprior.models.base import inner_products, kron
from femprior.models.counts import Categorical
from femprior.models.explicit import Explicit, FieldChange
from femprior.models.gram import Gram, log_complement, power_gram
from femprior.models.quotients import WEIGHT_ROUNDING, Quotients
from femprior.models.regularity import CHECK_FORMULA, Rounding, Violation

# The largest joint dimension of n copies of a mixed state whose trace distance is
# worked out, at 1e4 pairs.
MOST_COMPARED = 16
NO_LIKELIHOOD = (
    "A quantum state has no likelihood until it is measured. Give fp.models.quantum a "
    "measurement, or use minimax, overlap, van_trees or gill_levit, which cover every "
    "measurement."
)


class QuantumState(Explicit):
    """A state that may be measured in any way. It has no likelihood."""

    classical = False
    overlap_rounding = WEIGHT_ROUNDING

    def __init__(self, parameters: Parameters, field: Field) -> None:
        super().__init__(parameters)
        self.field = field
        self.fields = (field,)
        self.size = prod(field.shape)
        self.d = field.shape[0]

    def read(self, theta: Array) -> Array:
        return self.field(theta).reshape(self.size, -1)

    def field_changes(self, theta: Array, change: FieldChange) -> Array:
        """The changes (p, size, m) of what `read` gives."""
        return change(self.field, theta).reshape(len(theta), self.size, -1)

    def linearised(self, theta: Array, change: FieldChange) -> Array:
        return self.field_changes(theta, change)

    def per_entry(self, scale: Array) -> Array:
        """All entries of a state share one scale."""
        return np.full((self.size, 1), scale.max())

    def log_fidelity(self, first: Array, second: Array) -> Array:
        """log tr|√ρ √σ|."""

        def fidelity(pairs: Array) -> Array:
            products = self.roots(pairs[0]).conj().mT @ self.roots(pairs[1])
            is_vector = 1 in products.shape[1:]
            return np.linalg.norm(products, "fro" if is_vector else "nuc", (1, 2))

        pairs = np.array([first, second])
        return log_complement(1 - in_batches(fidelity, pairs, self.size))

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """A = ⟨ψ_i|ψ_j⟩^n with its phase, for purifications ψ of the states.

        With ρ = RR†, RU is one for every unitary U. Each is turned as near as it can be
        to a root of the mean of the first few states (Uhlmann, "The transition
        probability in the state space of a *-algebra"), so that the inner products near
        it are the fidelities.
        """
        roots = self.roots(theta)
        count, d, rank = roots.shape
        stacked = np.moveaxis(roots[:columns], 0, 1).reshape(d, -1)
        vectors, sizes, _ = np.linalg.svd(stacked, full_matrices=False)
        left, _, right = np.linalg.svd(roots.conj().mT @ (vectors * sizes)[:, :rank])
        purifications = (roots @ (left @ right)).reshape(count, -1).T.astype(complex)
        found = power_gram(purifications, n, columns)
        return found._replace(work=found.work + count * (4000 + 300 * d * rank))

    def log_overlaps(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(NO_LIKELIHOOD)

    outcomes = draw = likelihood = as_draw = log_overlaps


class Ket(QuantumState):
    """A pure state. Its global phase may jump, so the signature is ρr = ψ⟨ψ|r⟩.

    The fixed vector r is orthogonal to no ket that a user would write.
    """

    def violations(self, values: Array) -> Iterator[Violation]:
        norm = np.linalg.norm(values, axis=0)
        message = "The ket has norm {value} at {place}, not 1. Normalise it."
        yield Violation(np.abs(norm - 1) > INPUT_ROUNDING, norm, message)

    def _gauge(self, psi: Array) -> Array:
        """⟨ψ|r⟩ (m,)."""
        return np.exp(1j * np.arange(self.d) ** 2) @ psi.conj()

    def essential(self, values: Array) -> Array:
        return values * self._gauge(values)

    def linearised(self, theta: Array, change: FieldChange) -> Array:
        """Without their part along ψ, which carries no information."""
        return self.field_changes(theta, change) * self._gauge(self.read(theta))

    def formula(self, values: Array, slopes: Array) -> Array:
        """F_ij = 4 Re⟨∂_iψ|(1 − |ψ⟩⟨ψ|)|∂_jψ⟩, for a vector of any norm."""
        squared_norm = inner_products(values[None])[0, 0]
        along = (values.conj() * slopes).sum(axis=1, keepdims=True) / squared_norm
        return 4 * inner_products(slopes - values * along) / squared_norm

    def roots(self, theta: Array) -> Array:
        psi = self.finite(theta)
        return (psi / np.linalg.norm(psi, axis=0)).T[..., None]

    def expectations(self, operators: Array, values: Array) -> Array:
        """⟨ψ|M_k|ψ⟩ (K, m) for operators (K, d, d), or (K, d, d, m)."""
        return self.response(operators, values, values) / 2

    def response(self, operators: Array, values: Array, change: Array) -> Array:
        """What a small change of the state does to the expectations: 2 Re⟨δψ|M_k|ψ⟩."""
        applied = _applied(operators, values)
        return 2 * np.einsum("am,kam->km", change.conj(), applied).real


class DensityMatrix(QuantumState, Quotients):
    """A mixed state. `read` gives its entries, row by row."""

    def matrices(self, values: Array) -> Array:
        """Values (..., d², m) as matrices (..., m, d, d)."""
        return values.mT.reshape(*values.shape[:-2], -1, self.d, self.d)

    def violations(self, values: Array) -> Iterator[Violation]:
        yield from operator_violations(self.matrices(values)[None], "The state")
        trace = values[:: self.d + 1].real.sum(axis=0)
        message = "The state has trace {value} at {place}, not 1. Normalise it."
        yield Violation(np.abs(trace - 1) > INPUT_ROUNDING, trace, message)

    def essential(self, values: Array) -> Array:
        """The Hermitian part. The rest is only rounding."""
        rho = self.matrices(values)
        return (rho + rho.conj().mT).reshape(-1, self.size).T / 2

    def _in_eigenbasis(
        self, values: Array, changes: Array, span: Array | float
    ) -> tuple[Array, Array, Array]:
        """⟨a|δρ|b⟩ (q, d², m) and (λ_a + λ_b)/2, for the eigenvectors a and b of ρ.

        In the null space of ρ, an error must not pass for a signal. So there a change
        counts as 0 if it is far below the largest, or below its typical size: the
        state's range, divided by the `span`. The sizes of those changes come third.
        """
        eigenvalues, vectors = np.linalg.eigh(self.matrices(np.nan_to_num(values)))
        halves = eigenvalues.T.clip(0) / 2
        weights = (halves[:, None] + halves).reshape(self.size, -1)
        turned = vectors.conj().mT @ self.matrices(changes) @ vectors
        entries = turned.reshape(len(changes), -1, self.size).mT
        sizes = np.abs(entries)
        largest = np.maximum(sizes.max(axis=1, keepdims=True), self.spread.max() / span)
        kept = (weights > self.d * WEIGHT_ROUNDING) | (sizes > GRADIENT_ERROR * largest)
        weights = np.where(all_finite(values), weights, np.nan)
        return entries * kept, weights, sizes * ~kept

    def terms(self, values: Array, slopes: Array) -> tuple[Array, Array]:
        width = self.parameters.width[:, None, None]
        return self._in_eigenbasis(values, slopes, width)[:2]

    def squared_distance(self, values: Array, change: Array) -> Array:
        """Like the Bures distance, it stays finite where the rank changes."""
        (entries,), weights, _ = self._in_eigenbasis(values, change[None], 1)
        sizes = np.abs(entries)
        return np.nansum(sizes**2 / (weights + sizes / 4), axis=0)

    @cached_property
    @np.errstate(all="ignore")
    def rounding(self) -> Rounding:
        """A change in the null space that is taken for an error may be a signal."""
        theta = self.parameters.samples
        width = self.parameters.width[:, None, None]
        _, weights, dropped = self._in_eigenbasis(*self.with_slopes(theta), width)
        squares = np.nansum(np.minimum(dropped * width, weights), axis=1).max(axis=0)
        own = Rounding(float(np.sqrt(squares.max())), theta[:, squares.argmax()])
        return max(own, super().rounding, key=lambda rounding: rounding.distance)

    def roots(self, theta: Array) -> Array:
        values, vectors = np.linalg.eigh(self.matrices(self.finite(theta)))
        values = np.where(values > self.d * WEIGHT_ROUNDING, values, 0)
        roots = vectors * np.sqrt(values / values.sum(axis=1, keepdims=True))[:, None]
        return roots[..., values.any(axis=0)]

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        """Rounding moves the root of a small eigenvalue by more than the eigenvalue."""
        values = spectrum(self.matrices(self.read(theta))).clip(0)
        moved = np.sqrt(values + self.d * WEIGHT_ROUNDING) - np.sqrt(values)
        rounding = n * (moved**2).sum(axis=1)
        return super().gram(theta, n, columns)._replace(rounding=rounding)

    def testing_affinity(self, first: Array, second: Array, n: float) -> Array | None:
        """1 − ½ tr|ρ^⊗n − σ^⊗n| (Helstrom). Pure states need only their fidelity."""

        def distance(pairs: Array) -> Array:
            rho, sigma = (
                reduce(kron, [self.matrices(self.finite(theta))] * int(n))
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
        rows = operators.reshape(len(operators), self.size, *operators.shape[3:])
        return _applied(rows.conj()[:, None], values)[:, 0].real

    def response(self, operators: Array, values: Array, change: Array) -> Array:
        """What a small change of the state does to the expectations."""
        return self.expectations(operators, change)


class Measured(Categorical):
    """Born's rule, p_k = tr(M_k ρ). An element that is a ket means its projector."""

    def __init__(self, state: Ket | DensityMatrix, measurement: Field) -> None:
        d = state.d
        if measurement.shape[1:] not in [(d, d), (d, 1), (d,)]:
            raise InputError(
                f"measurement has shape {measurement.shape}. Give a list of {d} × {d} "
                "matrices, one per outcome."
            )
        count = measurement.shape[0]
        self.state = state
        self.field = measurement.reshaped((count, d, prod(measurement.shape[2:])))
        self.fixed = None
        if measurement.constant is not None:
            first = state.parameters.samples[:, :1]
            self.require_povm(first)
            self.fixed = self.operators(first)[..., 0]
        super().__init__(state.parameters, self.born)
        self.fields = (state.field, measurement)

    def operators(self, theta: Array) -> Array:
        """The elements (K, d, d, m), or (K, d, d) if they are fixed."""
        if self.fixed is not None:
            return self.fixed
        given = self.field(theta)
        return given if given.shape[2] > 1 else given * given.conj().swapaxes(1, 2)

    def born(self, theta: Array) -> Array:
        return self.state.expectations(self.operators(theta), self.state.read(theta))

    def linearised(self, theta: Array, change: FieldChange) -> Array:
        """By the product rule: first the state varies, and then the measurement."""
        state = self.state
        values = state.read(theta)
        operators = self.operators(theta)
        changes = state.field_changes(theta, change)
        slopes = np.array([state.response(operators, values, each) for each in changes])
        if self.fixed is None:
            changes = change(self.field, theta)
            if changes.shape[3] == 1:
                # d|k⟩⟨k| has two halves, whose expectations have the same real part.
                changes = 2 * changes * self.field(theta).conj().swapaxes(1, 2)
            slopes += [state.expectations(each, values) for each in changes]
        return slopes

    def require_povm(self, theta: Array) -> None:
        operators = np.moveaxis(self.operators(theta), -1, 1)
        gap = np.abs(operators.sum(axis=0) - np.eye(self.state.d)).max(axis=(1, 2))
        message = (
            "measurement does not sum to the identity at {place}: it is off by "
            "{value}. List every outcome."
        )
        self.state.refuse(
            theta,
            *operator_violations(operators, "An element of measurement"),
            Violation(gap > INPUT_ROUNDING, gap, message),
        )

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
    """How operators (K, m, d, d) fail to be Hermitian and positive."""
    skew = np.abs(operators - operators.conj().mT).max(axis=(0, 2, 3))
    message = " is not Hermitian at {place}, by {value}. Check the conjugates."
    yield Violation(skew > INPUT_ROUNDING, skew, what + message)
    least = spectrum(operators)[..., 0].min(axis=0)
    message = " is not positive semidefinite at {place} (eigenvalue {value}). "
    yield Violation(least < -INPUT_ROUNDING, least, what + message + CHECK_FORMULA)


def spectrum(a: Array) -> Array:
    """The ascending eigenvalues of Hermitian matrices (..., d, d); quick for qubits."""
    if a.shape[-1] != 2:
        return np.linalg.eigvalsh(np.nan_to_num(a))
    top = a[..., 0, 0].real
    off = a[..., 1, 0]
    mean = (top + a[..., 1, 1].real) / 2
    radius = np.sqrt((top - mean) ** 2 + (off * off.conj()).real)
    return np.moveaxis(np.array([mean - radius, mean + radius]), 0, -1)


def _applied(matrices: Array, vectors: Array) -> Array:
    """Matrices (K, a, b) or (K, a, b, m), times vectors (b, m)."""
    if matrices.ndim == 3:
        return np.tensordot(matrices, vectors, 1)
    return np.einsum("kabm,bm->kam", matrices, vectors)
