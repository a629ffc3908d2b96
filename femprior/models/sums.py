"""Independent experiments, observed together."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import hypot, prod
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.models.base import StatisticalModel, kron
from femprior.models.gram import Gram, joint_gram
from femprior.models.outcomes import (
    Draws,
    Likelihood,
    Outcomes,
    SumRequest,
    Table,
)

# The most numbers in the root of a joint quantum state.
LARGEST_ROOT = 2**12


class Sum(StatisticalModel):
    """Information and log-overlaps add.

    Each part is observed n · `copies` times. The data are a tuple with one entry per
    part, or those of the only part.
    """

    def __init__(self, parts: Sequence[StatisticalModel]) -> None:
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
    def parts(self) -> Sequence[StatisticalModel]:
        return self._parts

    def read(self, theta: Array) -> Array:
        return np.vstack([part.checked(theta) for part in self.parts])

    def defined(self, theta: Array) -> Array:
        return np.all([part.defined(theta) for part in self.parts], axis=0)

    def information(self, theta: Array) -> Array:
        return self._total([part.fisher(theta) for part in self.parts])

    def hidden_rounding(self, point: Array, n: float) -> float:
        return sum(part.hidden_rounding(point, n) for part in self.parts)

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

    def coarse(self) -> StatisticalModel:
        return Sum([part.coarse() for part in self.parts])

    def testing_affinity(self, first: Array, second: Array, n: float) -> Array | None:
        part, *others = self.parts
        return None if others else part.testing_affinity(first, second, n * part.copies)

    def roots(self, theta: Array) -> Array:
        roots = [part.roots(theta) for part in self.parts]
        if self._total([np.log(root[0].size) for root in roots]) > np.log(LARGEST_ROOT):
            raise InputError(
                "The joint state of this sum of models is too large for its best "
                "measurement to be found. Use overlap or gill_levit."
            )
        pairs = zip(roots, self.parts, strict=True)
        return reduce(kron, [root for root, part in pairs for _ in range(part.copies)])

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        """Every combination of the parts' outcomes."""
        parts = []
        sizes: list[int] = []
        for part in self.parts:
            most = request.most // prod(sizes)
            own = part.outcomes(request._replace(n=request.n * part.copies, most=most))
            if own is None:
                return None
            parts.append(own)
            sizes.append(len(own.log_weights))
        return _joint(parts, np.unravel_index(np.arange(prod(sizes)), sizes, "F"))

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        parts = [
            part.simulate(request._replace(n=request.n * part.copies), chosen, draws)
            for part in self.parts
        ]
        return _joint(parts, [np.arange(draws.count)] * len(parts))

    def draw(self, theta: Array, n: float, draws: Draws) -> Any:
        return _data([part.draw(theta, n * part.copies, draws) for part in self.parts])

    def likelihood(self, data: Any, n: float) -> Likelihood:
        pairs = self._with_parts(data)
        parts = [part.likelihood(own, n * part.copies) for part, own in pairs]
        if len({part.count for part in parts}) > 1:
            raise InputError("Every entry of data must hold as many draws.")

        def paired(rows: Array, theta: Array) -> Array:
            return reduce(np.add, (part.paired(rows, theta) for part in parts))

        count = parts[0].count
        table = _added([part.table for part in parts], [np.arange(count)] * len(parts))
        return Likelihood(count, table, paired)

    def observed(self, data: Any, n: float) -> Outcomes:
        pairs = self._with_parts(data)
        parts = [part.observed(own, n * part.copies) for part, own in pairs]
        return _joint(parts, np.zeros((len(parts), 1), int))

    def _with_parts(self, data: Any) -> list[tuple[StatisticalModel, Any]]:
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


def _added(
    likelihoods: list[Callable[[Array], Table]], indices: Any
) -> Callable[[Array], Table]:
    """The likelihood of the joint outcomes with these indices (parts, count)."""

    def likelihood(theta: Array) -> Table:
        pairs = list(zip((each(theta) for each in likelihoods), indices, strict=True))
        return lambda rows: reduce(np.add, (table(own[rows]) for table, own in pairs))

    return likelihood


def _joint(parts: list[Outcomes], indices: Any) -> Outcomes:
    """The joint outcomes that have these indices (parts, count) in the parts."""
    pairs = list(zip(parts, indices, strict=True))
    return Outcomes(
        reduce(np.add, (part.log_weights[own] for part, own in pairs)),
        _added([part.likelihood for part in parts], indices),
        lambda rows: _data([part.data(own[rows]) for part, own in pairs]),
        hypot(*(part.rounding for part in parts)),
    )
