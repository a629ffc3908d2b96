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
# A feature that hides in a polynomial's misfit is harmless if it is this share of √F times Θ's width: even
# between two witnesses it then hardly changes the slope.
HIDDEN = 1e-9
# The same for a probability, against F times the width squared. Near a zero its square root counts.
HIDDEN_WEIGHT = 1e-10


class Explicit(BoundModel):
    """One that is a polynomial on an interval has no jump and no narrow feature.

    A single value at each point shows that, where the information takes seven. So the search for jumps is
    spared. If the information is far above what the misfit could hide, so is that for features, and it is
    interpolated.
    """

    @abstractmethod
    def formula(self, theta: Array, values: Array, slopes: Array) -> Array:
        """F (p, p, m), from the values (..., m) that were read and their slopes (p, ..., m)."""

    def slopes(self, theta: Array, values: Array) -> Array:
        return gradient(self.read, theta, self.domain, values, negligible=self.negligible)

    def least_information(self, polynomial: Polynomial) -> Array | float:
        """The F times Θ's width squared, at the nodes, against which the polynomial's misfit is nothing."""
        return float((polynomial.allowed**2).sum()) / HIDDEN**2

    @cached_property
    def negligible(self) -> float:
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
        return 1.0 if self._at_nodes is None else CLOSENESS

    @cached_property
    def jumps(self) -> Array:
        return super().jumps if self.polynomial is None else np.empty((1, 0))

    @cached_property
    def polynomial(self) -> Polynomial | None:
        """Its faults need no search: a wide one shows at the samples, and a narrow one as poles of F."""
        if self.domain.dimension > 1 or not self.domain.is_box:
            return None
        low, high = self.domain.bounds[:, 0]
        with np.errstate(all="ignore"):
            return Polynomial.of(partial(in_batches, self.read, size=self.size), low, high, self.size)

    @cached_property
    def _at_nodes(self) -> tuple[Array, float] | None:
        """F at the polynomial's nodes and the error of its interpolant, unless that is of no use."""
        if (polynomial := self.polynomial) is None:
            return None
        with np.errstate(all="ignore"):
            nodal = self.formula(polynomial.nodes, polynomial.values, polynomial.slopes)[0, 0]
            error, least = polynomial.error(nodal), self.least_information(polynomial) / polynomial.width**2
            clear = nodal - error >= least
        # One node may lie on a zero of F; two in a row lie in a faint stretch.
        return (
            (nodal, error) if error <= TOL * nodal.max() < np.inf and (clear[1:] | clear[:-1]).all() else None
        )

    def _direct(self, theta: Array) -> Array:
        values = self.checked(theta)
        return self.formula(theta, values, self.slopes(theta, values))
