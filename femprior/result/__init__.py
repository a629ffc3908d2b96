"""What the solvers return."""

from femprior.distributions import Curve, MeshPrior, PointMasses
from femprior.result.answer import Answer
from femprior.result.result import Result, Terms, load

__all__ = ["Answer", "Curve", "MeshPrior", "PointMasses", "Result", "Terms", "load"]
