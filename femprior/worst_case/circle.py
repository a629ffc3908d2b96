"""The hardest curve of a problem with circles.

The curve is sought on the unrolled line, where an angle is an ordinary parameter and
no cut is in the way. Its bound is then proved on the circles themselves.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from femprior.certificate.curves import submodel
from femprior.domains.boxes import unrolled
from femprior.domains.domain import MAX_MESHED
from femprior.domains.paths import Paths
from femprior.fields import Field
from femprior.problem import Problem
from femprior.result import Result
from femprior.worst_case.curve.lifting import lifted

SEGMENTS = 128  # of a closed curve


def needs_curve(problem: Problem) -> bool:
    """Whether the prior lies on a curve: for one target, or where Θ has no mesh."""
    targets = problem.targets
    if targets.has_angles and isinstance(problem.direction, Field):
        return False  # a field for each of cos and sin needs a mesh
    if len(targets.estimated) == 1:
        return problem.dimension > 1
    return problem.dimension > MAX_MESHED and problem.direction is None


def has_curve_on_circles(problem: Problem) -> bool:
    """Whether `on_circles` applies."""
    return needs_curve(problem) and bool(problem.domain.periodic.any())


def on_circles(problem: Problem, method: Callable[[Problem], Result]) -> Result:
    """The result of a method on the curve that it finds, or on a loop along that."""
    found = method(problem.replace(domain=unrolled(problem.domain)))
    assert found.proof is not None and found.proof.path is not None
    paths = [found.proof.path]
    if problem.targets.has_angles:
        paths += _loops(problem, found)
    follows_tangent = problem.direction is not None and not problem.targets.has_angles
    results = []
    for path in paths:
        line = submodel(problem, path, direction=1 if follows_tangent else None)
        results.append(_placed(problem, line.path, method(line)))
    best = max(results, key=lambda result: result.bound)
    error = max(best.discretization_error, found.discretization_error)
    converged = best.converged and found.converged
    # The potential of an unrolled angle is not that of its cosine and sine.
    profiles = {} if problem.targets.has_angles else found.profiles
    return replace(
        best, discretization_error=error, converged=converged, profiles=profiles
    )


def _placed(problem: Problem, path: Paths, on_line: Result) -> Result:
    """The result in Θ, with the potential of its own field, which need not be θ'."""
    result = lifted(problem, path, on_line)
    assert result.curve is not None
    if "potential" not in on_line.profiles:
        return result
    potential = on_line.profiles["potential"](result.curve.s[None])
    return replace(result, distribution=replace(result.curve, potential=potential))


def _loops(problem: Problem, found: Result) -> list[Paths]:
    """Closed turns of the target's circle: along the curve found, and a straight one.

    With little information the best prior goes all the way round. On the straight loop,
    bounded parameters keep the values that they have opposite the mode.
    """
    assert found.curve is not None
    domain = problem.domain
    axis = next(each for each in problem.targets.axes if each is not None)
    points = found.curve.points[:, found.curve.points[axis].argsort()]
    shares = np.linspace(-0.5, 0.5, SEGMENTS + 1)
    angles = found.mode[axis] + np.ptp(domain.bounds[:, axis]) * shares
    loop = np.array([np.interp(angles, points[axis], row) for row in points])
    loop -= domain.difference(loop[:, -1:], loop[:, :1]) * shares
    loop[axis] = angles
    loop = np.where(domain.periodic[:, None], loop, domain.project(loop))
    straight = np.where(domain.periodic[:, None], loop, loop[:, :1])
    return [Paths.polyline(angles - angles[0], each) for each in (loop, straight)]
