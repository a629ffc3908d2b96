"""Spot checks that a function's value at a point does not depend on its batch."""

from typing import Any

import numpy as np

from femprior.arrays import INPUT_ROUNDING, Array

POINTS_PER_CHECK = 50  # so that checks add 2% to the evaluations of a costly function
FIRST_CHECKS = 12  # allowed on top of that
# Vector and scalar code round differently, perhaps in single precision.
BATCH_ROUNDING = 2 * INPUT_ROUNDING
# A solver that shares its steps among a batch makes all values differ a little. At a
# relative tolerance of 1e-3, `solve_ivp` is off by some percent on an oscillator.
NOISE_BY_SIZE = 0.1  # of an entry's size over Θ
NOISE_BY_SPREAD = 0.25  # of the variation over Θ of the entry that varies most
SOLVER_ATOL = 3e-5  # for entries that have decayed; SciPy's default asks for 1e-6
# A function that repeats some of its first values exactly has no such solver, and is
# allowed only this share of that noise.
STRICTNESS = 1e-3


class SpotChecks:
    """Which points to evaluate again alone, and how far their values may then differ.

    It is made from the values (*shape, m) of a first batch, which set the scales.
    """

    def __init__(self, values: Array) -> None:
        finite = np.where(np.isfinite(values), values, 0)
        centre = np.median(finite, axis=-1, keepdims=True)
        self.size = np.quantile(np.abs(finite), 0.9, axis=-1, keepdims=True)
        self.spread = np.quantile(np.abs(finite - centre), 0.9, axis=-1).max()
        self.leeway: float | None = None  # the share of the noise that is allowed
        self.allowance = float(FIRST_CHECKS)
        self.records: dict[tuple[int, int], float] = {}
        self.common: bytes | None = None  # the last constant returned for a batch
        self.random = np.random.default_rng(0)

    def candidates(self, theta: Array, values: Array) -> list[int]:
        """The points of a batch to check: new extremes, or else one at random.

        A branch taken for the whole batch is wrong at most of its points, or else
        beyond a threshold, where a coordinate or the value is at an extreme.
        """
        count = theta.shape[1]
        self.allowance += count / POINTS_PER_CHECK
        chosen = {0} if self.leeway is None else set()
        if not values.strides[-1] and values[..., 0].tobytes() != self.common:
            self.common = values[..., 0].tobytes()
            chosen |= {0, count - 1}
        if self.allowance >= 1:
            size = np.abs(values).reshape(-1, count).sum(axis=0)
            for row, measure in enumerate((size, *theta)):
                for sign, i in ((1, measure.argmax()), (-1, measure.argmin())):
                    record = self.records.get((row, sign), -np.inf)
                    if sign * measure[i] > record and len(chosen) + 1 <= self.allowance:
                        self.records[row, sign] = sign * measure[i]
                        chosen.add(int(i))
            # Small batches are often let through: a solver's cost is mostly per call.
            drawn = int(self.random.integers(1, max(count, POINTS_PER_CHECK)))
            if drawn < count and chosen <= {0}:
                chosen.add(drawn)
        self.allowance -= len(chosen)
        return sorted(chosen)

    def disagreement(self, alone: Array, batched: Array) -> tuple[int, ...] | None:
        """Where the chosen values (*shape, k) differ beyond noise, if anywhere."""
        same = (alone == batched) | ~(np.isfinite(alone) | np.isfinite(batched))
        if self.leeway is None:
            repeats = same.reshape(-1, same.shape[-1]).all(axis=0).any()
            self.leeway = STRICTNESS if repeats else 1.0
        if same.all():
            return None
        size = np.minimum(np.abs(alone), np.abs(batched))
        rounding = BATCH_ROUNDING * (size + BATCH_ROUNDING * self.size.max())
        noise = NOISE_BY_SIZE * np.maximum(self.size, size) + SOLVER_ATOL
        noise = np.minimum(noise, NOISE_BY_SPREAD * self.spread)
        wrong = ~(same | (np.abs(alone - batched) <= rounding + self.leeway * noise))
        return tuple(np.argwhere(wrong)[0]) if wrong.any() else None


class WatchedArray(np.ndarray):
    """An argument that notes when results made from it are cast from Python objects.

    np.vectorize casts all results to the type of the first, so that 1.9 after 1 becomes
    1. No spot check is sure to find that. `casts` says of each whether it lost digits.
    """

    casts: list[bool]

    @classmethod
    def of(cls, theta: Array) -> "WatchedArray":
        """A copy of some points, with no casts noted yet."""
        return theta.astype(float).view(cls)

    def __array_finalize__(self, source: Any) -> None:
        self.casts = getattr(source, "casts", [])
        from_objects = isinstance(source, WatchedArray) and source.dtype.kind == "O"
        if from_objects and self.dtype.kind in "biuf":
            results = np.asarray(source)
            changed = results.astype(self.dtype) != results
            self.casts.append(bool(changed[results == results].any()))  # NaN aside
