"""An estimator's answers, checked, as values of the targets."""

from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.estimators.likelihood import Estimator
from femprior.problem import Problem


def checked_estimates(
    problem: Problem, estimator: Estimator, data: Any, origins: Array
) -> Array:
    """β (k, m) as estimated from m data sets.

    Messages name the points `origins` (m, p) at which the data can occur.
    """
    parts = data if isinstance(data, tuple) else (data,)
    k = len(problem.targets.estimated)
    m = parts[0].shape[-1]
    shapes = [(k, m), (m,)] if k == 1 else [(k, m)]
    given = (
        f"{m} data sets of shape {' and '.join(str(part.shape) for part in parts)} "
        f"from {problem.place(origins[0])}"
    )
    remedy = (
        f"It must return shape {shapes[-1]}: the draws run along the last axis. Wrap a "
        "function of one number in fp.pointwise, and call a built-in estimator first, "
        "as in fp.estimators.maximum_likelihood(problem)."
    )
    try:
        answer = estimator(data)
    except Exception as error:
        raise InputError(
            f"The estimator failed for {given} ({type(error).__name__}: "
            f"{error!s:.200}). {remedy}"
        ) from error
    try:
        values = np.asarray(answer).astype(float, casting="same_kind")
        fault = f"has shape {values.shape}" if values.shape not in shapes else ""
    except (TypeError, ValueError):
        fault = "is not an array of real numbers"
    if fault:
        raise InputError(f"The estimator's answer {fault}, for {given}. {remedy}")
    values = values.reshape(k, m)
    if not (finite := np.isfinite(values).all(axis=0)).all():
        at = int(finite.argmin())
        shown = ", ".join(str(part[..., at].tolist()) for part in parts)
        raise InputError(
            f"The estimator gives {values[:, at].squeeze()} for the data {shown:.80}, "
            f"which occur at {problem.place(origins[at])}. Let it return a finite "
            "guess for any data."
        )
    return problem.targets.from_estimates(values)
