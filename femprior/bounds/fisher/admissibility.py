"""Whether given fluxes σ = πv meet the conditions of the Gill-Levit inequality.

Their normal component must vanish on the boundary and be continuous inside, and <P>
must be finite. All three are judged on the facets of the prior's mesh.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.bounds.fisher.flux_form import finite_or_zero, generic_weights
from femprior.bounds.priors.prior import Prior
from femprior.domains.locate import rounding
from femprior.domains.mesh import Mesh, barycentric, opposite_vertices
from femprior.errors import InputError
from femprior.fem.boundary_layers import fit_breaks
from femprior.fem.element import Rule, quadrature
from femprior.problem import Problem
from femprior.resolution.meshes import crossings
from femprior.resolution.subject import Coefficient, Simplices

Vectors = Callable[[Array, Any], Array]
"""A function of points (p, m) and their root cells, with values (k, p, m) or (k, m)."""

# The degree of the quadrature on a facet.
FACET_DEGREE = 6
# A depth is a distance from a facet into its cell, relative to the cell's height.
# One-sided limits are read at the first of these, and jumps sought down to the second.
LIMIT_DEPTH = 1e-9
SEARCH_DEPTH = 0.9
# If π vanishes linearly, the part of <P> between the depths d and 2d is the same for
# every d, and <P> is infinite. So between these two d it must fall below this share.
DECAY_DEPTHS = (1e-3, 1e-5)
DECAY = 0.9
# A violation below this share of tol is taken off the bound. A larger one is refused.
TOLERATED = 0.25
# Of the violations above this size the first is named, since a jump also looks steep.
OBVIOUS = 1e-5


class FluxViolation(NamedTuple):
    size: float  # the relative change that it could make to the bound
    place: Array  # where it is worst


class FluxViolations(NamedTuple):
    boundary: FluxViolation  # flux through the boundary
    jump: FluxViolation  # flux that is lost between two cells
    divergence: FluxViolation  # an infinite <P>

    def tolerated(
        self, problem: Problem, tol: float, faults: list[str], remedy: str
    ) -> float:
        """The share to take off the bound; or an InputError with one of 3 `faults`."""
        ranks = [min(violation.size, max(tol, OBVIOUS)) for violation in self]
        worst = ranks.index(max(ranks))
        size, point = self[worst]
        if not size <= TOLERATED * tol:
            # A facet at 0 is read slightly beside it, but should be named as 0.
            offset = 10 * LIMIT_DEPTH * np.ptp(problem.domain.bounds, axis=0)
            place = problem.place(np.where(np.abs(point) < offset, 0, point))
            raise InputError(
                f"{faults[worst]} at {place} (relative effect {size:.2g}). {remedy}"
            )
        return self.boundary.size + self.jump.size


def violations_along_axes(prior: Prior) -> FluxViolations:
    """Those of the constant fields of one standard deviation along each axis."""
    axes = np.diag(prior.deviations)

    def direction(theta: Array, roots: Array) -> Array:
        return np.broadcast_to(axes[:, :, None], (*axes.shape, theta.shape[1]))

    def targets(theta: Array, roots: Array) -> Array:
        return theta / prior.deviations[:, None]

    return violations(prior, direction, targets, gain=len(axes), varying=False)


def violations(
    prior: Prior, direction: Vectors, targets: Vectors, gain: float, varying: bool
) -> FluxViolations:
    """Those of the fluxes πv_j, for which <N> is about `gain`.

    A flux that is lost at θ changes N by itself times the estimator's bias there. That
    bias is taken to be the distance of β(θ) from its mean, plus its standard deviation.
    If v is `varying`, its own jumps are sought too.
    """
    mean, deviation = prior.mean_and_deviation(targets)
    widths = np.ptp(prior.domain.bounds, axis=0)

    def break_indicator(theta: Array, roots: Array) -> Array:
        field = finite_or_zero(direction(theta, roots))
        weights = generic_weights(field[..., 0].size).reshape(field.shape[:2]) / widths
        return prior.root(theta, roots) * np.tensordot(weights, field)

    def effect(rule: _FacetRule, lost: Array) -> Array:
        """The relative change (facet, cell) of the bound, if this flux is lost."""
        distance = finite_or_zero(rule.evaluate(targets) - mean[:, None, None, None])
        bias = np.abs(distance) + deviation[:, None, None, None]
        return 2 * np.einsum("q,kqfc,kqfc->fc", rule.weights, np.abs(lost), bias) / gain

    mesh = prior.mesh
    if varying:
        mesh = fit_breaks(mesh, break_indicator, np.arange(mesh.size))
        prior = replace(prior, mesh=mesh)

    # Extrapolate each cell's flux to its facets, and add the two sides of each facet.
    surface = _FacetRule(mesh, LIMIT_DEPTH)
    below = _FacetRule(mesh, 2 * surface.depth)
    flux = 2 * surface.flux(prior, direction) * surface.volume
    flux -= below.flux(prior, direction) * below.volume
    facets = mesh.topology.t2f
    net_flux = np.zeros((*flux.shape[:2], facets.max() + 1))
    np.add.at(net_flux.T, facets.T, flux.T)
    change = effect(surface, net_flux[..., facets])
    boundary = change * mesh.topology.outer
    # An inner facet is counted from both of its cells.
    jumps = change * ~mesh.topology.outer / 2

    if mesh.dimension > 1:
        depths = _jumps_inside_cells(mesh, break_indicator)
        if depths.any():
            near = _FacetRule(mesh, np.maximum(0.999 * depths, LIMIT_DEPTH), degree=1)
            far = _FacetRule(mesh, np.maximum(1.001 * depths, LIMIT_DEPTH), degree=1)
            step = far.flux(prior, direction) - near.flux(prior, direction)
            jumps += effect(near, step * near.volume) * (depths > 0)

    thick, thin = (_layer_energy(prior, direction, depth) for depth in DECAY_DEPTHS)
    divergent = np.where(thin > DECAY * thick, thin, 0) * (deviation**2).sum() / gain**2
    return FluxViolations(*map(surface.violation, (boundary, jumps, divergent)))


class _FacetRule:
    """A quadrature at some depth below every facet of every cell.

    The last axes of its arrays are (node, facet, cell).
    """

    def __init__(
        self, mesh: Mesh, depth: float | Array, degree: int = FACET_DEGREE
    ) -> None:
        p = mesh.dimension
        one_point = Rule(np.zeros((0, 1)), np.ones(1))
        rule = quadrature(p - 1, degree) if p > 1 else one_point
        self.weights = rule.weights
        self.shape = (len(rule.weights), p + 1, mesh.size)

        # Go deep enough that rounding cannot put a node on the other side of its facet.
        opposite = opposite_vertices(mesh)
        slopes = barycentric(mesh.affine[0]) - np.eye(p + 1, 1)[:, :, None]
        depth_per_width = np.einsum("fac,a->fc", np.abs(slopes[opposite]), mesh.scale)
        safe_depth = 4 * rounding(mesh) * depth_per_width
        self.depth = np.clip(safe_depth, depth, np.maximum(depth, 0.1))

        on_facet = barycentric(rule.points)[:, :, None]
        in_cell: Array = np.zeros((p + 1, *self.shape))
        for facet, vertices in enumerate(mesh.topology.elem.refdom.facets):
            in_cell[np.array(vertices), :, facet] = on_facet * (1 - self.depth[facet])
            in_cell[opposite[facet], :, facet] = self.depth[facet]
        theta, inverse, volume = mesh.chart(in_cell[1:].reshape(p, -1, mesh.size))
        self.theta = theta.reshape(p, -1)
        self.roots = np.tile(mesh.roots, theta.shape[1])
        self.volume = np.broadcast_to(volume, theta.shape[1:]).reshape(self.shape)

        # The depth is the barycentric coordinate of the opposite vertex.
        inverse = np.broadcast_to(inverse, (p, *theta.shape)).reshape(p, p, *self.shape)
        gradients = np.concatenate([-inverse.sum(axis=0, keepdims=True), inverse])
        by_facet = gradients[opposite, :, :, np.arange(p + 1)]
        self.depth_gradient = np.moveaxis(by_facet, 0, 2)

    def evaluate(self, f: Vectors) -> Array:
        values = f(self.theta, self.roots)
        return values.reshape(*values.shape[:-1], *self.shape)

    def flux(self, prior: Prior, direction: Vectors) -> Array:
        """σ_j·∇(depth), (k, node, facet, cell)."""
        field = finite_or_zero(self.evaluate(direction))
        inward = np.einsum("kaqfc,aqfc->kqfc", field, self.depth_gradient)
        return self.evaluate(prior.root) ** 2 * inward

    def violation(self, sizes: Array) -> FluxViolation:
        """The sum of the sizes (facet, cell), placed at the largest."""
        first_nodes = self.theta.reshape(len(self.theta), -1, sizes.size)[:, 0]
        return FluxViolation(float(sizes.sum()), first_nodes[:, sizes.argmax()])


def _jumps_inside_cells(mesh: Mesh, f: Coefficient) -> Array:
    """The depth (facet, cell) below the middle of each facet at which f jumps, or 0.

    A curved jump is not seen on the facets, which are only its chords.
    """
    p = mesh.dimension
    corners = mesh.points[:, mesh.cells]
    middles = corners[:, np.array(mesh.topology.elem.refdom.facets)].mean(axis=2)
    opposite = corners.sum(axis=1, keepdims=True) - p * middles
    deepest = middles + SEARCH_DEPTH * (opposite - middles)
    ends = np.stack([middles.reshape(p, -1), deepest.reshape(p, -1)], axis=1)
    segments = Simplices(mesh, ends, np.tile(mesh.roots, p + 1))
    depths = SEARCH_DEPTH * np.nan_to_num(crossings(f, segments))
    return np.where(depths > 10 * LIMIT_DEPTH, depths, 0).reshape(p + 1, -1)


def _layer_energy(prior: Prior, direction: Vectors, depth: float) -> Array:
    """What the normal flux adds to <P> between a depth and twice it, (facet, cell)."""
    near = _FacetRule(prior.mesh, depth)
    far = _FacetRule(prior.mesh, 2 * depth)
    rise = far.flux(prior, direction) - near.flux(prior, direction)
    density = near.evaluate(prior.root) ** 2 + far.evaluate(prior.root) ** 2
    integrand = near.volume * (rise**2).sum(axis=0) / (density + np.finfo(float).tiny)
    energy = np.einsum("q,qfc->fc", near.weights, integrand) / depth
    # A cell in which rounding forbids this depth shows nothing.
    return np.where(near.depth > depth, 0, energy)
