"""What a picture of a result shows."""

from collections.abc import Mapping
from typing import NamedTuple

from femprior.arrays import Array
from femprior.distributions import Profile


class Scene(NamedTuple):
    """All that is drawn beside the prior itself."""

    names: tuple[str, ...]
    targets: tuple[str, ...]
    profiles: Mapping[str, Profile]
    energy: float | None
    bound: float
    ties: Array  # other places (p, m) that are as hard as the mode

    @property
    def biases(self) -> list[Profile]:
        """The bias of each target."""
        return [f for name, f in self.profiles.items() if name.startswith("bias")]
