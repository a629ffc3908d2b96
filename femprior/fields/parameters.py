"""Θ with a name for each parameter, and the points at which input is checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from femprior.arrays import Array, all_finite
from femprior.errors import InputError
from femprior.fields.field import Field, as_field
from femprior.fields.functions import place

if TYPE_CHECKING:
    from femprior.domains.domain import Domain

# Enough to catch most slips at once. Every point that is used later is checked too.
SAMPLES = 64
# The imaginary share that rounding may leave in a real field.
IMAGINARY = 1e-12


@dataclass(frozen=True, eq=False)
class Parameters:
    """The domain Θ and the names of its parameters."""

    domain: "Domain"
    names: tuple[str, ...]

    @classmethod
    def named(cls, domain: "Domain", names: Any) -> "Parameters":
        """With the given names, else the domain's, else x, y, z or x1, x2, ..."""
        p = domain.dimension
        if names is None:
            return cls(domain, _with_defaults(domain.names))
        given = names.split(",") if isinstance(names, str) else names
        given = list(given) if isinstance(given, Iterable) else [given]
        valid = tuple(
            name.strip() for name in given if isinstance(name, str) and name.strip()
        )
        if not len(given) == len(set(valid)) == p:
            raise InputError(
                f"names is {names!r:.80}. Give {p} different string(s), one for each "
                "parameter."
            )
        return cls(domain, valid)

    @cached_property
    def width(self) -> Array:
        """The sides (p,) of the box around Θ."""
        return self.domain.bounds[1] - self.domain.bounds[0]

    @cached_property
    def samples(self) -> Array:
        """Points (p, m) spread evenly inside Θ."""
        return self.domain.sample(SAMPLES)

    @cached_property
    def check_points(self) -> Array:
        """Twice as many. In a box half crowd toward the faces, where signs go wrong."""
        theta = np.array(self.domain.sample(2 * SAMPLES))
        if self.domain.is_box:
            low = self.domain.bounds[0][:, None]
            width = self.width[:, None]
            theta[:, 1::2] = (
                low + width * np.sin(np.pi / 2 * (theta[:, 1::2] - low) / width) ** 2
            )
        return theta

    def field(self, spec: Any, what: str) -> Field:
        return as_field(spec, what=what, names=self.names, domain=self.domain)

    def place(self, point: Any) -> str:
        """A point for a message, with more digits if Θ is narrow for its offset."""
        offset = (np.abs(self.domain.bounds).min(axis=0) / self.width).max()
        return place(self.names, point, 6 + int(np.log10(1 + offset)))

    def real(self, values: Array, theta: Array, what: str) -> Array:
        """Real, finite values (..., m), or an InputError with the place."""
        size = np.abs(values).max(axis=-1, keepdims=True, initial=0)
        faults = {
            "complex": np.abs(values.imag) > IMAGINARY * size,
            "not finite": ~np.isfinite(values),
        }
        for fault, wrong in faults.items():
            if wrong.any():
                index = tuple(np.argwhere(wrong)[0])
                raise InputError(
                    f"{what} is {fault} at {self.place(theta[:, index[-1]])} (value "
                    f"{values[index]:.6g}). It must be a real number everywhere inside "
                    "the domain."
                )
        return values.real

    def holds(self, theta: Array) -> Array:
        """Whether each point (p, m) is finite and lies in Θ."""
        within = all_finite(theta)
        within[within] = self.domain.contains(theta[:, within])
        return within

    def points(
        self, coordinates: tuple[Any, ...], outside: bool = False
    ) -> tuple[Array, tuple[int, ...]]:
        """The points (p, m) for one argument per parameter, and their common shape.

        Unless they may lie `outside`, they must be in Θ.
        """
        try:
            given = np.array(np.broadcast_arrays(*coordinates))
            arrays = given.astype(float, casting="same_kind")
        except (TypeError, ValueError):
            arrays = np.empty(0)
        if len(arrays) != len(self.names):
            raise InputError(
                f"The point is {coordinates!r:.80}. Give one real number or array for "
                f"each of {', '.join(self.names)}, as separate arguments."
            )
        theta = self.domain.wrap(arrays.reshape(len(arrays), -1))
        if not (outside or (within := self.holds(theta)).all()):
            raise InputError(
                f"{self.place(theta[:, within.argmin()])} is outside the domain. Give "
                "a point in it."
            )
        return theta, arrays.shape[1:]


def _with_defaults(names: tuple[str | None, ...]) -> tuple[str, ...]:
    """The names, with a default that no other parameter has for each missing one."""
    filled = []
    for i, name in enumerate(names):
        if not name:
            name = "xyz"[i] if len(names) <= 3 else f"x{i + 1}"
            while name in names:
                name += "_"
        filled.append(name)
    return tuple(filled)
