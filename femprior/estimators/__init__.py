"""Estimators: functions from data, with draws along the last axis, to the targets."""

from femprior.estimators.bayes import posterior_mean
from femprior.estimators.likelihood import maximum_likelihood

__all__ = ["maximum_likelihood", "posterior_mean"]
