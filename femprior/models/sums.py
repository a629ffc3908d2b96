"""Independent experiments, observed together."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.models.base import BoundModel
from femprior.models.gram import Gram, joint_gram
from femprior.models.matrices import kron
from femprior.models.outcomes import Draws, Outcomes, SumRequest, combined, product


class Sum(BoundModel):
    """Information and log-overlaps add. The data are a tuple, one entry per part."""

    def __init__(self, parts: Sequence[BoundModel]) -> None:
        super().__init__(parts[0].parameters)
        self._parts = parts
        self.size = sum(part.size for part in parts)
        self.classical = all(part.classical for part in parts)
        self.divisible = all(part.divisible for part in parts)
        self.overlap_rounding = sum(part.overlap_rounding for part in parts)

    def read(self, theta: Array) -> Array:
        return np.vstack(
            [part.checked(theta).reshape(-1, theta.shape[1]) for part in self.parts]
        )

    def defined(self, theta: Array) -> Array:
        return np.all([part.defined(theta) for part in self.parts], axis=0)

    def information(self, theta: Array) -> Array:
        return np.sum([part.fisher(theta) for part in self.parts], axis=0)

    fisher = information  # each part chooses its own batches

    @property
    def parts(self) -> Sequence[BoundModel]:
        return self._parts

    def require_accounted(self, n: float) -> None:
        for part in self.parts:
            part.require_accounted(n)

    def log_overlaps(self, thetas: Array, powers: Array) -> Array:
        terms = np.array([part.log_overlaps(thetas, powers) for part in self.parts])
        # One disjoint part makes the whole disjoint, even if another diverges.
        disjoint = terms == -np.inf
        total = np.where(disjoint, 0, terms).sum(axis=0)
        return np.where(disjoint.any(axis=0), -np.inf, total)

    def gram(self, theta: Array, n: float, columns: int) -> Gram:
        return reduce(joint_gram, (part.gram(theta, n, columns) for part in self.parts))

    def log_fidelity(self, first: Array, second: Array) -> Array:
        return np.sum([part.log_fidelity(first, second) for part in self.parts], axis=0)

    def coarse(self) -> BoundModel:
        return Sum([part.coarse() for part in self.parts])

    def roots(self, theta: Array) -> Array:
        return reduce(kron, [part.roots(theta) for part in self.parts])

    def outcomes(self, request: SumRequest) -> Outcomes | None:
        return product([part.outcomes for part in self.parts], request, tuple)

    def simulate(self, request: SumRequest, chosen: Array, draws: Draws) -> Outcomes:
        return side_by_side(
            [part.simulate(request, chosen, draws) for part in self.parts]
        )

    def observed(self, data: Any, n: float) -> Outcomes:
        if not np.iterable(data) or len(list(data)) != len(self.parts):
            raise InputError(
                f"data must be a tuple with an entry for each of the {len(self.parts)} "
                "models in the sum."
            )
        return side_by_side(
            [part.observed(own, n) for part, own in zip(self.parts, data, strict=True)]
        )


def side_by_side(parts: Sequence[Outcomes]) -> Outcomes:
    return combined(
        parts, len(parts[0].log_weights), lambda rows: [rows] * len(parts), tuple
    )
