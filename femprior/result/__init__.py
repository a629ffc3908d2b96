"""What the solvers return."""

from femprior.distributions import Curve, MeshPrior, PointMasses
from femprior.result.result import Result, Terms, load

__all__ = ["Curve", "MeshPrior", "PointMasses", "Result", "Terms", "load"]
