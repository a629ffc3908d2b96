"""The bounds of van Trees and of Gill and Levit, which need only the Fisher information."""

from dataclasses import replace
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.bounds.checks import checked_tol, require_problem, warned
from femprior.bounds.direction import Direction
from femprior.bounds.fisher.admissibility import Leaks, find_leaks
from femprior.bounds.fisher.best_field import best_field
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.bounds.fisher.given_field import given_fields
from femprior.bounds.priors.prior import Prior, as_prior
from femprior.certificate.gill_levit import Certificate, gill_levit_bound
from femprior.certificate.proof import Proof
from femprior.errors import InputError
from femprior.fem.boundary_layers import too_small
from femprior.problem import Problem
from femprior.resolution.meshes import avoiding
from femprior.result import MeshPrior, Result
from femprior.threads import single_threaded

TOL = {1: 1e-6, 2: 1e-6, 3: 1e-4}  # the default, by dimension
LARGEST = {
    1: 10**6,
    2: 250_000,
    3: 50_000,
}  # cells, past which a factorisation takes minutes
FIRST_CELLS = 8  # on an interval: here they cost no more than two, and resolve a bell that dies away in it
NOTICED = 0.25  # of tol: a larger leak is refused, and a smaller one is counted against the bound
PLACE = 1e-8  # of the domain's width: faults are read so close to a facet that a 0 is blurred by less
PLAIN = 1e-5  # of the faults above this size the first is named, since a jump also looks steep
CONTINUOUS = 1e-7  # a prior whose jumps could change a bound by less than this counts as continuous


def van_trees(problem: Problem, prior: Any, *, tol: float | None = None) -> Result:
    """The van Trees bound on the Bayes risk: the trace of `.matrix` = U (n<F> + J)⁻¹ Uᵀ.

    Here U = <∇β> and J = ∫ ∇π ∇πᵀ/π. The prior is a field, a frozen `scipy.stats` distribution or a result;
    it must be continuous and vanish on the boundary. The problem's `direction` plays no part.
    `tol` is relative: by default 1e-6, or 1e-4 with three parameters.
    """
    tol = _tolerance(problem, tol)
    return warned(_constant_fields(problem, prior, tol), tol)


def gill_levit(problem: Problem, prior: Any, *, tol: float | None = None) -> Result:
    """The Gill-Levit bound on the Bayes risk, with the problem's `direction` or else the best field.

    The prior is a field, a frozen `scipy.stats` distribution or a result. With the best field it may jump,
    and need not vanish on the boundary. `tol` is relative: by default 1e-6, or 1e-4 with three parameters.
    """
    tol = _tolerance(problem, tol)
    return warned(
        (_best_fields if problem.direction is None else _own_fields)(
            problem, prior, tol
        ),
        tol,
    )


@single_threaded
def _constant_fields(problem: Problem, prior: Any, tol: float) -> Result:
    setting, density = _prepare(problem, prior)
    axes, leaks = _along_axes(density)
    faults = (
        "does not vanish on the boundary",
        "jumps",
        "vanishes so steeply that its information J is infinite",
    )
    leak = _refuse(
        problem,
        leaks,
        tol,
        "prior",
        faults,
        "van_trees does not hold for it: use gill_levit.",
    )
    proof, error = given_fields(
        setting, density, _uncoupled(setting, density, axes), tol
    )
    sums = _certified(problem, proof, max(tol, error)).sums
    proof = replace(
        proof, field=proof.field.mixed(np.linalg.solve(sums.energy, sums.N.T).T)
    )
    return _result(
        "van_trees",
        problem,
        _certified(problem, proof, max(tol, error)),
        proof,
        leak + error,
        0,
        tol,
    )


@single_threaded
def _best_fields(problem: Problem, prior: Any, tol: float) -> Result:
    setting, density = _prepare(problem, prior)
    mesh, covers = avoiding(problem.resolutions, density.mesh)
    density = replace(density, mesh=mesh)
    continuous = _is_continuous(density)
    found, last, error = best_field(setting, density, continuous, tol)
    # The Bayes risk is at least that of the part of the prior that the mesh holds.
    left_out = max(1 - found.sums.mass - density.error, 0) * (not covers)
    how = {"unknowns": last.unknowns, "order": last.flux.order, "solver": "splu"}
    return _result(
        "gill_levit",
        problem,
        found,
        last.weight.proof(last.flux),
        last.misfit + left_out,
        error,
        tol,
        **how,
    )


@single_threaded
def _own_fields(problem: Problem, prior: Any, tol: float) -> Result:
    setting, density = _prepare(problem, prior)
    direction, (theta, weights) = Direction(problem), density.low_rule
    gains = np.nan_to_num(
        direction(theta, None) * problem.target_gradients(theta), posinf=0, neginf=0
    )
    gain = float(np.abs(gains.sum(axis=(0, 1))) @ weights) or 1
    leaks = find_leaks(density, direction, problem.target_values, gain, varying=True)
    faults = "crosses the boundary", "jumps", "vanishes so steeply that <P> is infinite"
    remedy = (
        "Leave direction out, and the best field is found for any prior; or give a direction that has "
        "no component across that place, or a prior that vanishes smoothly there."
    )
    leak = _refuse(problem, leaks, tol, "The flux of prior × direction", faults, remedy)
    proof, error = given_fields(setting, density, direction, tol)
    return _result(
        "gill_levit",
        problem,
        _certified(problem, proof, max(tol, error)),
        proof,
        leak + error,
        0,
        tol,
    )


def _certified(problem: Problem, proof: Proof, tol: float) -> Certificate:
    return gill_levit_bound(problem, proof, tol / 8, matrix=True)


def _tolerance(problem: Problem, tol: float | None) -> float:
    require_problem(problem)
    return TOL[min(problem.dimension, 3)] if tol is None else checked_tol(tol)


def _prepare(problem: Problem, prior: Any) -> tuple[FluxForm, Prior]:
    problem.require_regular()
    if (mesh := problem.domain.mesh).size > LARGEST[mesh.dimension]:
        raise InputError(
            f"The mesh has {mesh.size:,} cells, and this bound takes up to {LARGEST[mesh.dimension]:,} in "
            f"{mesh.dimension} dimension(s). Give a coarser mesh of the same domain: it is refined as needed."
        )
    density = as_prior(problem, prior, FIRST_CELLS)
    centre = density.mean_and_deviation(problem.target_values)[0]
    return FluxForm(
        problem, np.where(np.isfinite(centre), centre, 0), density.root
    ), density


def _is_continuous(prior: Prior) -> bool:
    """Only a pole makes the survey halve cells down to rounding."""
    return not too_small(prior.mesh).any() and (
        prior.smooth or _along_axes(prior)[1].jump.size < CONTINUOUS
    )


def _along_axes(prior: Prior) -> tuple[Array, Leaks]:
    """Constant fields (p, p), one standard deviation along each axis, and their leaks."""
    deviation = prior.mean_and_deviation(lambda theta, _: theta)[1]
    axes = np.diag(deviation)

    def direction(theta: Array, roots: Array) -> Array:
        return np.broadcast_to(axes[:, :, None], (*axes.shape, theta.shape[1]))

    return axes, find_leaks(
        prior,
        direction,
        lambda theta, _: theta / deviation[:, None],
        len(axes),
        varying=False,
    )


def _uncoupled(setting: FluxForm, prior: Prior, axes: Array) -> Array:
    """Constant fields in which n<F> + J is near the identity, so that inverting it magnifies no error."""
    theta, weights = prior.low_rule
    information = setting.problem.n * setting.problem.information(theta) @ weights
    information = (
        information * np.eye(len(axes)) if information.ndim == 0 else information
    )
    sizes, mixes = np.linalg.eigh(axes @ information @ axes)
    return (mixes / np.sqrt(1 + sizes.clip(0))).T @ axes


def _refuse(
    problem: Problem,
    leaks: Leaks,
    tol: float,
    what: str,
    faults: tuple[str, ...],
    remedy: str,
) -> float:
    """Raise for a fault that tol would notice; return what the smaller leaks could change the bound by."""
    found = zip((leaks.boundary, leaks.jump, leaks.steep), faults, strict=True)
    fault, text = max(found, key=lambda pair: min(pair[0].size, max(tol, PLAIN)))
    if not fault.size <= NOTICED * tol:
        blur = PLACE * np.ptp(problem.domain.bounds, axis=0)
        place = problem.place(np.where(np.abs(fault.place) < blur, 0, fault.place))
        raise InputError(
            f"{what} {text} at {place} (relative effect {fault.size:.2g}). {remedy}"
        )
    return leaks.boundary.size + leaks.jump.size


def _result(
    method: str,
    problem: Problem,
    found: Certificate,
    proof: Proof,
    doubt: float,
    weak: float,
    tol: float,
    **how: Any,
) -> Result:
    """`doubt` is an error that may flatter, and is taken off the bound; `weak` is one that cannot."""
    matrix, safe = found.matrix, max(0.0, 1 - doubt)
    error = min(max(doubt, weak) + found.error, 1)
    psi = replace(proof.psi, values=proof.psi.values / np.sqrt(found.sums.mass))
    how = how or {
        "unknowns": psi.values.size,
        "order": psi.order,
        "solver": "quadrature",
    }
    return Result(
        method=method,
        bound=safe * found.bound,
        matrix=safe * matrix if len(matrix) > 1 else None,
        discretization_error=error,
        converged=error <= tol,
        n=problem.n,
        names=problem.names,
        targets=problem.target_names,
        distribution=MeshPrior(psi),
        proof=replace(proof, psi=psi),
        terms=found.terms,
        **how,
    )
