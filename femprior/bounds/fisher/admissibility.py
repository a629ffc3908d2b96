"""Whether given fluxes σ = π v meet the conditions of the Gill-Levit bound: no jump, no leak, finite <P>."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.bounds.priors.prior import Prior
from femprior.domains.locate import rounding
from femprior.domains.mesh import Mesh, barycentric, opposite_vertices
from femprior.fem.boundary_layers import fit_breaks
from femprior.fem.element import Rule, quadrature
from femprior.resolution.meshes import crossings
from femprior.resolution.subject import Coefficient, Simplices

Vectors = Callable[
    [Array, Any], Array
]  # (theta (p, m), roots (m,)) -> (k, p, m) or (k, m)

DEGREE = 6  # of the rule on a facet
SURFACE = 1e-9  # the depth in a cell, relative to its height, at which its side of a facet is read
REACH = 0.9  # the depth down to which a jump is sought
DEPTHS = (
    1e-3,
    1e-5,
)  # the part of <P> between d and 2d must fall from the first depth to the second ...
FALLING = 0.9  # ... below this share. It stays level if π vanishes like d, and then <P> is infinite.


@dataclass(frozen=True)
class Fault:
    """How much one kind of fault could change the bound, relatively, and where it is worst."""

    size: float
    place: Array


@dataclass(frozen=True)
class Leaks:
    boundary: Fault  # flux through the boundary
    jump: Fault  # flux that is lost between two cells
    steep: Fault  # a divergent <P>


def find_leaks(
    prior: Prior, direction: Vectors, targets: Vectors, gain: float, varying: bool
) -> Leaks:
    """The faults of the fluxes π v_j, judged on the facets of the prior's mesh, where <N> is `gain`.

    A flux that is lost at θ changes N by the bias there times itself. That bias is taken to be the distance
    of β(θ) from its mean, plus its standard deviation. If v is `varying`, its own jumps are sought too.
    """
    mean, deviation = prior.mean_and_deviation(targets)
    widths = np.ptp(prior.density.problem.domain.bounds, axis=0)

    def rough(theta: Array, roots: Array) -> Array:
        field = np.nan_to_num(direction(theta, roots), posinf=0, neginf=0)
        mix = (
            np.sqrt(2 + np.arange(field[..., 0].size)).reshape(field.shape[:2]) / widths
        )
        return prior.root(theta, roots) * np.tensordot(mix, field)

    if varying:
        prior = replace(
            prior, mesh=fit_breaks(prior.mesh, rough, np.arange(prior.mesh.size))
        )
    surface = _Facets(prior.mesh, SURFACE)
    facets, outer = prior.mesh.topology.t2f, prior.mesh.topology.outer
    below = _Facets(prior.mesh, 2 * surface.depth)
    flux = (
        2 * surface.flux(prior, direction) * surface.volume
        - below.flux(prior, direction) * below.volume
    )
    lost = np.zeros((*flux.shape[:2], facets.max() + 1))
    np.add.at(lost.T, facets.T, flux.T)

    def effect(where: _Facets, lost: Array) -> Array:
        distance = np.nan_to_num(
            where.evaluate(targets) - mean[:, None, None, None], posinf=0, neginf=0
        )
        bias = np.abs(distance) + deviation[:, None, None, None]
        return (
            2 * np.einsum("q,kqfc,kqfc->fc", where.weights, np.abs(lost), bias) / gain
        )

    change = effect(surface, lost[..., facets])
    jumps = change * ~outer / 2
    if prior.mesh.dimension > 1 and (depths := _hidden_jumps(prior.mesh, rough)).any():
        near, far = (
            _Facets(prior.mesh, np.maximum(depths * side, SURFACE), 1)
            for side in (0.999, 1.001)
        )
        jumps += effect(
            near,
            (far.flux(prior, direction) - near.flux(prior, direction)) * near.volume,
        ) * (depths > 0)
    shallow, deep = (_steepness(prior, direction, depth) for depth in DEPTHS)
    steep = np.where(deep > FALLING * shallow, deep, 0) * (deviation**2).sum() / gain**2
    return Leaks(*(surface.fault(sizes) for sizes in (change * outer, jumps, steep)))


class _Facets:
    """A rule's points at some depth below every facet of every cell. Axes end in (q, facet, cell)."""

    def __init__(self, mesh: Mesh, depth: float | Array, degree: int = DEGREE) -> None:
        p = mesh.dimension
        rule = (
            quadrature(p - 1, degree) if p > 1 else Rule(np.zeros((0, 1)), np.ones(1))
        )
        points, self.weights = rule.points, rule.weights
        corners = np.array(mesh.topology.elem.refdom.facets)
        opposite = opposite_vertices(mesh)
        slopes = np.abs(barycentric(mesh.affine[0]) - np.eye(p + 1, 1)[:, :, None])[
            opposite
        ]
        self.depth = np.clip(
            4 * rounding(mesh) * np.einsum("fac,a->fc", slopes, mesh.scale),
            depth,
            np.maximum(depth, 0.1),
        )
        weights: Array = np.zeros((p + 1, len(self.weights), p + 1, mesh.size))
        for facet, vertices in enumerate(corners):
            weights[vertices, :, facet] = barycentric(points)[:, :, None] * (
                1 - self.depth[facet]
            )
            weights[opposite[facet], :, facet] = self.depth[facet]
        self.shape = weights.shape[1:]
        theta, inverse, volume = mesh.chart(weights[1:].reshape(p, -1, mesh.size))
        self.theta, self.roots = (
            theta.reshape(p, -1),
            np.tile(mesh.roots, theta.shape[1]),
        )
        self.volume = np.broadcast_to(volume, theta.shape[1:]).reshape(self.shape)
        inverse = np.broadcast_to(inverse, (p, *theta.shape)).reshape(p, p, *self.shape)
        gradients = np.concatenate([-inverse.sum(axis=0, keepdims=True), inverse])
        self.inward = np.moveaxis(
            gradients[opposite, :, :, np.arange(p + 1)], 0, 2
        )  # ∇(depth)

    def evaluate(self, f: Vectors) -> Array:
        values = f(self.theta, self.roots)
        return values.reshape(*values.shape[:-1], *self.shape)

    def flux(self, prior: Prior, direction: Vectors) -> Array:
        """σ_j·∇(depth), (k, q, facet, cell)."""
        field = np.nan_to_num(self.evaluate(direction), posinf=0, neginf=0)
        return self.evaluate(prior.root) ** 2 * np.einsum(
            "kaqfc,aqfc->kqfc", field, self.inward
        )

    def fault(self, sizes: Array) -> Fault:
        return Fault(
            float(sizes.sum()),
            self.theta.reshape(-1, *self.shape)[:, 0].reshape(-1, sizes.size)[
                :, sizes.argmax()
            ],
        )


def _hidden_jumps(mesh: Mesh, rough: Coefficient) -> Array:
    """The depth (facet, cell) below the middle of each facet at which `rough` jumps, or 0.

    A curved jump is not seen on the facets, which are only its chords.
    """
    p = mesh.dimension
    corners = mesh.points[:, mesh.cells]
    middles = corners[:, np.array(mesh.topology.elem.refdom.facets)].mean(axis=2)
    tips = corners.sum(axis=1, keepdims=True) - p * middles
    start, stop = (
        middles.reshape(p, -1),
        (middles + REACH * (tips - middles)).reshape(p, -1),
    )
    segments = Simplices(
        mesh, np.stack([start, stop], axis=1), np.tile(mesh.roots, p + 1)
    )
    found = REACH * np.nan_to_num(crossings(rough, segments))
    return np.where(found > 10 * SURFACE, found, 0).reshape(p + 1, -1)


def _steepness(prior: Prior, direction: Vectors, depth: float) -> Array:
    """The part (facet, cell) of <P> that the flux across each facet adds between this depth and twice it."""
    near, far = _Facets(prior.mesh, depth), _Facets(prior.mesh, 2 * depth)
    rise = ((far.flux(prior, direction) - near.flux(prior, direction)) ** 2).sum(axis=0)
    density = near.evaluate(prior.root) ** 2 + far.evaluate(prior.root) ** 2
    part = (
        np.einsum(
            "q,qfc->fc",
            near.weights,
            near.volume * rise / (density + np.finfo(float).tiny),
        )
        / depth
    )
    return np.where(near.depth > depth, 0, part)
