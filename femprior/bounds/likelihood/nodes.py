"""Quadrature in θ that resolves the likelihood of n observations, and the prior."""

from collections.abc import Callable

import numpy as np

from femprior.arrays import Array
from femprior.bounds.likelihood.case import Case, distance
from femprior.bounds.priors.density import Density
from femprior.bounds.priors.prior import Prior, as_prior
from femprior.bounds.priors.quadrature import edge_segments
from femprior.domains.mesh import Mesh
from femprior.domains.refine import Edges, cut_at
from femprior.errors import InputError
from femprior.fem.cellwise import quadrature_terms
from femprior.models.outcomes import log_or_zero
from femprior.resolution.subject import Simplices

# The longest edge, in standard errors, and the most cells.
LONGEST_EDGE = 4.0
MOST_CELLS = 20_000
# By dimension: the degree of the rule at each level.
DEGREES = {1: (15, 21, 31, 47, 71, 107), 2: (6, 9, 13, 18, 25), 3: (4, 6, 8, 11, 14)}
# A cell that holds less of the prior, or of the posterior, is left out.
NEGLIGIBLE_MASS = 1e-15

LogLikelihood = Callable[[Array], Array]


def levels(mesh: Mesh) -> range:
    """The levels of `prior_rule`, from the coarsest."""
    return range(len(DEGREES[mesh.dimension]))


def prior_rule(
    case: Case, mesh: Mesh, level: int, least_mass: float = NEGLIGIBLE_MASS
) -> tuple[Array, Array]:
    """Points (p, m), and prior probabilities (m,) that sum to 1."""
    theta, weights = rule_by_cell(case, mesh, DEGREES[mesh.dimension][level])
    kept = (weights > 0) & (weights.sum(axis=1, keepdims=True) > least_mass)
    return theta[:, kept], weights[kept] / weights[kept].sum()


def rule_by_cell(case: Case, mesh: Mesh, degree: int) -> tuple[Array, Array]:
    """Nodes (p, cells, q) and their prior probabilities (cells, q)."""
    return quadrature_terms(mesh, case.prior.inside, degree)


def posterior(case: Case, mesh: Mesh, observed: LogLikelihood) -> Prior:
    """The posterior of the observed data, on their `likelihood_mesh`."""

    def log_density(theta: Array, roots: Array | None) -> Array:
        return log_or_zero(case.prior.inside(theta, roots)) + observed(theta)

    peak = log_density(prior_rule(case, mesh, 0, least_mass=0)[0], None).max()

    def density(theta: Array, roots: Array | None) -> Array:
        return np.exp(log_density(theta, roots) - peak)

    return as_prior(case.problem, Density(case.problem, density, mesh=mesh))


def likelihood_mesh(
    case: Case, most_cells: int = MOST_CELLS, observed: LogLikelihood | None = None
) -> Mesh:
    """The prior's mesh, refined until no edge is longer than LONGEST_EDGE.

    With the log-likelihood of `observed` data, only where the posterior may have mass.
    """
    mesh = case.mesh
    if mesh.dimension == 1 and mesh.size > most_cells / 2:
        # There are too many kinks, as in a long table. Only the jumps get vertices.
        mesh = cut_at(case.prior.mesh, case.jumps[0])[0]

    unchecked = np.ones(mesh.size, bool)
    while case.n:
        if mesh.size > most_cells:
            raise InputError(
                f"{case.method} sums over θ, and at n = {case.n:g} the likelihood is "
                f"too narrow for the {most_cells} cells that it allows. Use "
                "overlap, which takes any n, as weiss_weinstein does for a likelihood."
            )
        edges = Edges(mesh)
        theta, weights = rule_by_cell(case, mesh, 3)
        unchecked &= weights.sum(axis=1) > (0 if observed else NEGLIGIBLE_MASS)
        chosen = np.unique(edges.of_cell[:, unchecked])
        lengths = np.zeros(len(edges.lengths))
        if chosen.size:
            lengths[chosen] = _lengths(case, edge_segments(edges)[chosen])
        if observed:
            logs = observed(theta.reshape(len(theta), -1)).reshape(weights.shape)
            lengths = _posterior_lengths(edges, lengths, logs, weights)
        too_long = (lengths > LONGEST_EDGE) & (edges.lengths > 1e-10)
        if not too_long.any():
            break
        mesh, parents = edges.bisect(too_long)
        unchecked = np.bincount(parents)[parents] > 1
    return mesh


def _lengths(case: Case, edges: Simplices) -> Array:
    """The lengths of some edges in standard errors.

    A model that winds may have the same data at both ends. So the chord is compared
    with the length that three short pieces of the edge imply.
    """
    piece = 1 / 16
    starts = np.array([[0.01], [0.1], [0.45], [0.8]])
    stops = np.vstack([[0.99], starts[1:] + piece])
    first, second = (
        edges.at(fractions).reshape(len(edges.corners), -1)
        for fractions in (starts, stops)
    )
    chord, *pieces = distance(case.coarse.model, case.n, first, second).reshape(4, -1)
    return np.maximum(chord, np.mean(pieces, axis=0) / piece)


def _posterior_lengths(
    edges: Edges, lengths: Array, logs: Array, weights: Array
) -> Array:
    """The lengths, raised where the log-likelihood (cells, q) of the data is steep.

    They are 0 in cells where it cannot rise enough to give the posterior any mass.
    """
    largest = logs.max(axis=1)
    rise = np.where(logs > -1e50, largest[:, None] - logs, 0).max(axis=1)
    diameter = lengths[edges.of_cell].max(axis=0)
    highest_possible = largest + 2 * rise + diameter**2
    with np.errstate(divide="ignore"):
        log_mass = np.log(weights.sum(axis=1))
        log_mode = (logs + np.log(weights)).max()
    matters = highest_possible + log_mass > log_mode + np.log(NEGLIGIBLE_MASS)
    chosen = edges.of_cell[:, matters]
    raised = np.zeros(len(lengths))
    np.maximum.at(raised, chosen, np.maximum(lengths[chosen], rise[matters] / 3))
    return raised
