"""The statistics as the user states it."""

from femprior.problem.problem import Problem

__all__ = ["Problem"]
