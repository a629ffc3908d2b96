"""What a picture of a result shows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.distributions import Profile


@dataclass(frozen=True)
class Scene:
    """All that is drawn beside the prior itself. The texts are ready for matplotlib."""

    names: tuple[str, ...]
    profiles: Mapping[str, Profile]
    energy: float | None
    bound: float
    targets: tuple[int, ...]  # the parameters that the targets name

    @property
    def biases(self) -> list[Profile]:
        """The bias of each target."""
        return [
            profile
            for name, profile in self.profiles.items()
            if name.startswith("bias")
        ]

    def bias(self, theta: Array) -> Array:
        """The bias of one target, or the length of the bias of several."""
        values = np.array([bias(theta) for bias in self.biases])
        return values[0] if len(values) == 1 else np.linalg.norm(values, axis=0)
