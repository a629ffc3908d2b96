"""Estimators: functions from data, with draws along the last axis, to the targets.

To add one, write a function from a `Likelihood` and the indices of some of its data
sets to β (k, r). `estimates` in `likelihood.py` makes an estimator of it.
"""

from femprior.estimators.bayes import posterior_mean
from femprior.estimators.likelihood import maximum_likelihood

__all__ = ["maximum_likelihood", "posterior_mean"]
