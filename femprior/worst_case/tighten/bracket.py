"""The best bound on a mesh, from below by fluxes and from above by a ceiling."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from femprior.arrays import TINY, Array
from femprior.bounds.fisher.flux_form import FluxForm
from femprior.certificate.gill_levit import Certificate
from femprior.domains.mesh import Mesh, barycentric
from femprior.fem.boundary_layers import on_boundary
from femprior.fem.element import Rule, quadrature
from femprior.fem.estimate import Estimate
from femprior.fem.flux import Flux
from femprior.fem.function import Function
from femprior.fem.maximise import CellPoints
from femprior.fem.samples import Samples
from femprior.fem.space import Space
from femprior.numerics.matrices import Indefinite
from femprior.worst_case.tighten.ceiling import Ceiling, lowest_ceiling
from femprior.worst_case.tighten.pair import best_pair, norm
from femprior.worst_case.tighten.plan import Plan

FINEST = 2e-8  # tol: the skin would be lost in rounding below this
PATIENCE, STUCK = (
    2,
    0.12,
)  # a gap this wide after so many passes hints at a prior on a curve
SPOILT = 1.1  # a finer mesh whose ceiling is so many times higher has been spoilt by rounding
MET = Estimate(np.zeros(1), np.ones(1))  # of a pass that meets the tolerance

Rival = Callable[["Bracket"], float]


@dataclass(frozen=True, eq=False)
class Bracket:
    """An actual prior ψ² and fluxes, their bound, and the ceiling."""

    plan: Plan
    psi: Function
    flux: Flux
    certificate: Certificate
    unknowns: int
    ceiling: Ceiling
    estimate: Estimate = MET
    jumps = np.empty(0, int)  # for the adaptive loop; the plan finds them itself

    @property
    def bound(self) -> float:
        return self.certificate.bound

    @property
    def score(self) -> float:
        return self.bound

    @property
    def layer(self) -> Array:
        """The mask of the cells in the skin."""
        return np.asarray(on_boundary(self.psi.mesh)[self.psi.mesh.cells].any(axis=0))

    @cached_property
    def masses(self) -> Array:
        """∫ψ² on each cell."""
        rule = quadrature(self.psi.mesh.dimension, 2 * self.psi.order + 1)
        return (
            self.psi.at(rule.points) ** 2 * self.psi.mesh.geometry(rule.points)[1]
        ) @ rule.weights

    @property
    def boundary_mass(self) -> float:
        return float(self.masses[self.layer].sum())


def bracket(
    setting: FluxForm,
    mesh: Mesh,
    tol: float,
    known: float = 0,
    effort: float = 1,
    rival: Rival | None = None,
) -> Bracket:
    """Refine until the ceiling is within tol of the bound, or of a bound that is `known` already.

    If the mesh makes little headway, a `rival` is asked once for a better bound to know.
    """
    search = _Search(setting, max(tol, FINEST), known, rival)
    Plan.first(setting, mesh, search.tol, effort).run(search.solve)
    assert search.best is not None
    return replace(
        search.best,
        ceiling=min(search.ceilings, key=lambda top: (not top.sure, top.value)),
    )


@dataclass
class _Search:
    """What the passes of the adaptive loop hand on."""

    setting: FluxForm
    tol: float
    known: float
    rival: Rival | None
    ceilings: list[Ceiling] = field(default_factory=list)
    best: Bracket | None = None

    def solve(self, plan: Plan) -> Bracket:
        setting, tol, degree = (
            self.setting,
            self.tol,
            2 * plan.order + (5 if plan.base.dimension == 1 else 1),
        )
        psi, flux, found, unknowns = best_pair(
            setting, plan.mesh, plan.order, degree, tol
        )
        self.known = max(self.known, found.bound)
        if self.gap > tol:
            means = Space(plan.graded[0], plan.means_order, dirichlet=False)
            enough = self.known * (1 + tol)
            self.ceilings.append(
                lowest_ceiling(setting.problem, means, setting.centre, tol / 3, enough)
            )
        result = Bracket(plan, psi, flux, found, unknowns, self.ceilings[-1])
        self.best = (
            self.best if self.best and self.best.bound > result.bound else result
        )
        if self.rival and len(self.ceilings) >= PATIENCE and self.gap > max(STUCK, tol):
            self.known, self.rival = max(self.known, self.rival(result)), None
        if self.gap <= tol:
            return result
        if (
            result.ceiling.level > SPOILT * (1 + self.gap) * self.known > 0
            and not result.ceiling.blinded
        ):
            raise Indefinite
        errors = (
            min(self.gap, 1e9)
            / tol
            * _blame(setting, result, degree + 2, self.known, self.gap)
        )
        return replace(result, estimate=Estimate(errors, np.ones(len(errors))))

    @property
    def gap(self) -> float:
        return (
            min((ceiling.value for ceiling in self.ceilings), default=np.inf)
            / (self.known + TINY)
            - 1
        )


def _blame(
    setting: FluxForm, found: Bracket, degree: int, known: float, gap: float
) -> Array:
    """Each graded cell's share in the gap between the bound and the ceiling.

    With t² the largest r at the sample points, t·s − Σ (σ·∇c + b div σ) is nowhere negative and integrates
    to t∫s − N. To that come the misfit of the prior, and the places where r passes t² between the points.
    """
    (mesh, parents), graded, ceiling = (
        found.plan.skinned,
        found.plan.graded[0],
        found.ceiling,
    )
    rule = quadrature(mesh.dimension, degree)
    samples = Samples(mesh, rule, slice(None))
    s, (divergence, vectors) = norm(setting, found.flux, samples), found.flux(samples)
    total = (s * samples.weights).sum()
    bias, slope = ceiling.means.parts(_in_parents(mesh, rule, graded, parents))
    slack = s - (
        (vectors * slope).sum(axis=(0, 1)) + (bias * divergence).sum(axis=0)
    ) / np.sqrt(ceiling.level)
    density = samples.value(found.psi.order, found.psi.values.T) ** 2
    local = 2 * np.abs(slack) / total + (s / total - density) ** 2 / density
    gaps, mass = (
        np.bincount(parents, (a * samples.weights).sum(axis=0))
        for a in (local, density)
    )
    gaps *= min(
        1, max(ceiling.level / (known + TINY) - 1, gap / 10) / (gaps.sum() + TINY)
    )  # a better bound may be known
    # Where the ceiling is held up by cells in which the prior has no mass, the fault is theirs.
    unexplained = (ceiling.pressure - 2 * mass).clip(0)
    shares = gaps + gaps.sum() * unexplained / max(1 - unexplained.sum(), 0.1)
    excess = (ceiling.overshoot / ceiling.level).clip(
        max=gap
    )  # the best ceiling may have had no such pole
    shares += excess**2 * excess.max() / ((excess**2).sum() + TINY)
    return shares / shares.sum()


def _in_parents(mesh: Mesh, rule: Rule, coarse: Mesh, parents: Array) -> CellPoints:
    """The rule's points in the cells of a mesh, as points of the coarser mesh that it refines."""
    flat = (
        barycentric(rule.points).T @ mesh.points[:, mesh.cells]
        - coarse.points[:, None, coarse.cells[0, parents]]
    )
    return CellPoints(
        coarse,
        parents,
        np.einsum("abc,b,bqc->aqc", coarse.affine[0][..., parents], coarse.scale, flat),
    )
