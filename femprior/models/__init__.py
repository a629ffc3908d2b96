"""Experiments, from which femprior derives the Fisher information and likelihood."""

from femprior.models.base import BoundModel
from femprior.models.catalogue import (
    Model,
    bernoulli,
    categorical,
    density,
    normal,
    poisson,
    quantum,
)

__all__ = [
    "BoundModel",
    "Model",
    "bernoulli",
    "categorical",
    "density",
    "normal",
    "poisson",
    "quantum",
]
