"""Models whose information is a formula in the numbers that `read` gives, and in their slopes."""

from abc import abstractmethod
from functools import cached_property, partial

import numpy as np

from femprior.arrays import Array
from femprior.fields.derivative import gradient
from femprior.models.base import BoundModel, in_batches
from femprior.models.polynomial import NODES, Polynomial
from femprior.models.table import TOL

# The information of a polynomial model is still read at about three points for each node.
CLOSENESS = 1 / 16
# Of the model's change across Θ: only a slope below this may be taken for 0 where rounding hides it.
NEGLIGIBLE = 1e-9


class Explicit(BoundModel):
    """One that is a polynomial on an interval has no jump and no narrow feature.

    A single value at each point shows that, where the information takes seven. So the searches for both are
    spared, and the information is interpolated.
    """

    @abstractmethod
    def formula(self, theta: Array, values: Array, slopes: Array) -> Array:
        """F (p, p, m), from the values (..., m) that were read and their slopes (p, ..., m)."""

    def slopes(self, theta: Array, values: Array) -> Array:
        return gradient(self.read, theta, self.domain, values, negligible=self._negligible)

    @cached_property
    def _negligible(self) -> float:
        return NEGLIGIBLE * float(np.abs(self.typical - self.typical[..., :1]).max())

    def information(self, theta: Array) -> Array:
        if theta.shape[1] <= NODES or self.polynomial is None or self._at_nodes is None:
            return self._direct(theta)
        (nodal, error), basis = self._at_nodes, self.polynomial.basis(theta)
        found = nodal @ basis + error
        good = (error <= TOL * found) & self.polynomial.equals(self.read(theta), basis)
        if not good.all():
            found[~good] = self._direct(theta[:, ~good])[0, 0]
        return found[None, None]

    @property
    def closeness(self) -> float:
        return 1.0 if self.polynomial is None else CLOSENESS

    def require_regular(self) -> None:
        if self.polynomial is None:
            super().require_regular()

    @cached_property
    def polynomial(self) -> Polynomial | None:
        if self.domain.dimension > 1 or not self.domain.is_box:
            return None
        with np.errstate(all="ignore"):
            return Polynomial.of(partial(in_batches, self.checked, size=self.size), *self.domain.bounds[:, 0])

    @cached_property
    def _at_nodes(self) -> tuple[Array, float] | None:
        """F at the polynomial's nodes and the error of its interpolant, unless that is of no use."""
        assert self.polynomial is not None
        nodal = self.formula(self.polynomial.nodes, self.polynomial.values, self.polynomial.slopes)[0, 0]
        error = self.polynomial.error(nodal)
        return (nodal, error) if error <= TOL * nodal.max() < np.inf else None

    def _direct(self, theta: Array) -> Array:
        values = self.checked(theta)
        return self.formula(theta, values, self.slopes(theta, values))
