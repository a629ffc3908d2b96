"""What the local searches for a better seed have in common."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass

import numpy as np

from femprior.arrays import Array
from femprior.worst_case.curve.rank import Candidate

RESOLVABLE = 1e-13  # the least relative difference between bounds that is not rounding

# A local search is a generator. It yields seeds (p, m) and is sent their m curves, with
# None where there is no curve. So several searches can share each call of the model.
Trials = Generator[Array, list[Candidate | None], None]


@dataclass
class Incumbent:
    """The best curve of a local search so far, and its predicted relative gain."""

    curve: Candidate
    predicted_gain: float = np.inf

    def offer(self, curves: Iterable[Candidate | None]) -> None:
        """Take the best of these curves, if it is better."""
        for curve in curves:
            if curve and curve.bound > (1 + RESOLVABLE) * self.curve.bound:
                self.curve = curve
