"""The user's `metric` g, whose volume element turns a prior into an invariant one."""

from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.problem.cramer_rao import cramer_rao
from femprior.problem.semidefinite import Semidefinite


def as_metric(spec: Any, information: Semidefinite) -> Semidefinite | None:
    """The checked metric for a field or "fisher"; None if none is given."""
    if spec is None:
        return None
    parameters = information.parameters
    metric = information
    if not (isinstance(spec, str) and spec.strip() == "fisher"):
        metric = Semidefinite.of(parameters.field(spec, "metric"), parameters)
    theta = parameters.check_points
    axes = np.eye(len(theta))[..., None]
    if np.isinf(cramer_rao(metric.matrices(theta), axes)).all():
        raise InputError(
            f"metric is singular everywhere, as at {parameters.place(theta[:, 0])}, so "
            "it measures no volume. Give a positive definite metric, or leave it out."
        )
    return metric


@np.errstate(all="ignore")
def volume_element(metric: Semidefinite | None, theta: Array) -> Array:
    """√det g (m,) at points (p, m); 1 without a metric."""
    if metric is None:
        return np.ones(theta.shape[1])
    values = metric(theta, strict=False)
    if values.ndim == 1:
        return values ** (len(theta) / 2)
    return np.exp(np.linalg.slogdet(values.T)[1] / 2)
