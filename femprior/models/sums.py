"""Independent experiments, observed together."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.models.base import BoundModel
from femprior.models.gram import Gram, joint_gram
from femprior.models.matrices import kron
from femprior.models.outcomes import (
    Draws,
    Likelihood,
    Outcomes,
    SumRequest,
    Table,
    combined,
    product,
)

# The most numbers in the root of a joint quantum state.
LARGEST_ROOT = 2**12


class Sum(BoundModel):
    """Information and log-overlaps add.

    Each part is observed n · `copies` times. The data are a tuple with one entry per
    part, or those of the only part.
    """

    def __init__(self, parts: Sequence[BoundModel]) -> None:
        super().__init__(parts[0].parameters)
        self._parts = parts
        self.copies_of_parts = np.array([part.copies for part in parts], float)
        self.size = sum(part.size for part in parts)
        self.classical = all(part.classical for part in parts)
        self.divisible = all(part.divisible for part in parts)
        self.overlap_rounding = float(self._total([p.overlap_rounding for p in parts]))

    def _total(self, terms: Any) -> Array:
        """The sum of one term for each part, each as often as its part is observed."""
        return np.tensordot(self.copies_of_parts, terms, 1)

    @property
    def parts(self) -> Sequence[BoundModel]:
        return self._parts

    def read(self, theta: Array) -> Array:
        return np.vstack(
            [part.checked(theta).reshape(-1, theta.shape[1]) for part in self.parts]
        )

    def defined(self, theta: Array) -> Array:
        return np.all([part.defined(theta) for part in self.parts], axis=0)

    def information(self, theta: Array) -> Array:
        return self._total([part.fisher(theta) for part in self.parts])

    def require_accounted(self, n: float) -> None:
        for part in self.parts:
            part.require_accounted(n)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        terms = np.array([part.log_overlaps(thetas, powers) for part in self.parts])
        # One disjoint part makes the whole disjoint, even if another diverges.
        disjoint = terms == -np.inf
        total = self._total(np.where(disjoint, 0, terms))
        return np.where(disjoint.any(axis=0), -np.inf, total)

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        grams = (part.gram(theta, n * part.copies, columns) for part in self.parts)
        return reduce(joint_gram, grams)

    def log_fidelity(self, first: Array, second: Array) -> Array:
        return self._total([part.log_fidelity(first, second) for part in self.parts])

    def coarse(self) -> BoundModel:
        return Sum([part.coarse() for part in self.parts])

    def confusion(self, first: Array, second: Array, n: float) -> Array | None:
        part, *others = self.parts
        return None if others else part.confusion(first, second, n * part.copies)

    def roots(self, theta: Array) -> Array:
        roots = [part.roots(theta) for part in self.parts]
        if self._total([np.log(root[0].size) for root in roots]) > np.log(LARGEST_ROOT):
            raise InputError(
                "The joint state of this sum of models is too large for its best "
                "measurement to be found. Use overlap, ziv_zakai or gill_levit."
            )
        pairs = zip(roots, self.parts, strict=True)
        return reduce(kron, [root for root, part in pairs for _ in range(part.copies)])

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        def of_part(part: BoundModel, request: SumRequest) -> Outcomes | None:
            return part.outcomes(request._replace(n=request.n * part.copies))

        return product([partial(of_part, part) for part in self.parts], request, _data)

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        return _side_by_side(
            [
                part.simulate(
                    request._replace(n=request.n * part.copies), chosen, draws
                )
                for part in self.parts
            ]
        )

    def draw(self, theta: Array, n: float, draws: Draws) -> Any:
        return _data([part.draw(theta, n * part.copies, draws) for part in self.parts])

    def likelihood(self, data: Any, n: float) -> Likelihood:
        pairs = self._with_parts(data)
        parts = [part.likelihood(own, n * part.copies) for part, own in pairs]
        if len({part.count for part in parts}) > 1:
            raise InputError("Every entry of data must hold as many draws.")

        def table(theta: Array) -> Table:
            tables = [part.table(theta) for part in parts]
            return lambda rows: reduce(np.add, (each(rows) for each in tables))

        def paired(rows: Array, theta: Array) -> Array:
            return reduce(np.add, (part.paired(rows, theta) for part in parts))

        return Likelihood(parts[0].count, table, paired)

    def observed(self, data: Any, n: float) -> Outcomes:
        pairs = self._with_parts(data)
        return _side_by_side(
            [part.observed(own, n * part.copies) for part, own in pairs]
        )

    def _with_parts(self, data: Any) -> list[tuple[BoundModel, Any]]:
        if len(self.parts) == 1:
            data = [data]
        if not np.iterable(data) or len(list(data)) != len(self.parts):
            raise InputError(
                f"data must be a tuple with an entry for each of the {len(self.parts)} "
                "models in the sum."
            )
        return list(zip(self.parts, data, strict=True))


def _data(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(parts)


def _side_by_side(parts: Sequence[Outcomes]) -> Outcomes:
    """Outcome i of every part, as one outcome."""
    count = len(parts[0].log_weights)
    return combined(parts, count, lambda rows: [rows] * len(parts), _data)
