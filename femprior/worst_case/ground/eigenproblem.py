"""The method on one mesh: the discrete ground state, and the bound that it proves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from femprior.arrays import Array
from femprior.certificate.gill_levit import Certificate, gill_levit_bound
from femprior.certificate.proof import Proof
from femprior.domains.mesh import Mesh
from femprior.domains.simplex import inset
from femprior.errors import InputError
from femprior.fem.eigen import Eigenpair
from femprior.fem.element import Rule
from femprior.fem.estimate import Estimate
from femprior.fem.function import Function
from femprior.fem.ground import continued, lowest_eigenpair
from femprior.fem.hp import HpDiscretisation
from femprior.fem.samples import Pieces, batches
from femprior.fem.space import Space
from femprior.numerics.lobpcg import Accuracy
from femprior.progress import report_bound
from femprior.worst_case.ground.hamiltonian import Hamiltonian
from femprior.worst_case.ground.indicators import ErrorEstimator
from femprior.worst_case.ground.kernel import CellMatrices, DiscreteHamiltonian

# Shares of the tolerance. The discretisation has the rest.
EIGEN_SHARE = 0.1
QUADRATURE_SHARE = 0.15
LOOSEST_QUADRATURE = 0.01


class WarmStart(NamedTuple):
    """The space and eigenpair of a similar Hamiltonian, on the same mesh and order."""

    space: Space
    eigenpair: Eigenpair


@dataclass(frozen=True)
class SolveOptions:
    """How `solve_on_mesh` is to work.

    Attributes
    ----------
    tol, solver
        As in `solve`.
    final
        Whether the mesh will not be refined. If it may be, the quadrature is only as
        accurate as the discretisation.
    corner_exponents
        For each cell, the exponent of the singular corner that it touches, or inf.
    pieces
        A subdivision of some cells, on which to integrate the potential.
    start
        What a neighbouring n has left, in a sweep.
    """

    tol: float
    solver: str
    final: bool
    corner_exponents: Array
    pieces: Pieces | None = None
    start: WarmStart | None = None


def solve_on_mesh(
    hamiltonian: Hamiltonian, mesh: Mesh, order: int, options: SolveOptions
) -> "GroundState":
    """The ground state in Lagrange elements. Its `certificate` holds the bound."""
    # The prior ψ² vanishes on the boundary.
    space = options.start.space if options.start else Space(mesh, order, dirichlet=True)

    # The matrices of the weak form: H = stiffness + n · potential, and the mass.
    discrete = DiscreteHamiltonian(hamiltonian, space)
    matrices = CellMatrices(discrete, options.pieces)

    # The lowest solution of H ψ = E · mass ψ: by ARPACK, unless it is tiny or huge.
    eigenpair = _eigensolve(matrices, options)
    psi = Function(mesh, order, space.gather(eigenpair.x).T)

    # How far E is from the exact energy. This only guides the work that follows.
    estimator = ErrorEstimator(matrices, eigenpair, psi.values.T)
    estimate = _discretisation_error(estimator, options)
    return GroundState(Proof(psi, discrete.field), estimator, estimate, options)


@dataclass(frozen=True)
class GroundState:
    """ψ and v, and the error of the energy by cell as far as ψ's expansion shows it."""

    proof: Proof
    estimator: ErrorEstimator
    estimate: Estimate
    options: SolveOptions

    @cached_property
    def certificate(self) -> Certificate:
        """The bound ⟨N⟩² / (n⟨M⟩ + ⟨P⟩), integrated afresh for this very ψ and v.

        It is therefore true whatever the errors of the steps that found them.
        """
        problem = self.hamiltonian.problem
        tol = QUADRATURE_SHARE * self.quadrature_tol
        certificate = gill_levit_bound(problem, self.proof, tol)
        report_bound(problem, certificate.bound)
        return certificate

    def all_errors(self, hp: HpDiscretisation) -> Estimate:
        """The `estimate`, plus the errors from the data and from cells left out."""
        estimate = self.estimate + self.estimator.from_data()
        truncation = self.estimator.truncation_error(hp)
        return Estimate(estimate.errors + truncation, estimate.decay, truncation)

    @property
    def hamiltonian(self) -> Hamiltonian:
        return self.estimator.discrete.hamiltonian

    @property
    def energy(self) -> float:
        return self.estimator.energy

    @property
    def eigenpair(self) -> Eigenpair:
        return self.estimator.eigenpair

    @property
    def quadrature_tol(self) -> float:
        """An unfinished mesh needs integrals only as good as itself, or to 1%."""
        if self.options.final:
            return self.options.tol
        mesh_error = self.estimate.errors.sum() / self.eigenpair.value
        return max(self.options.tol, min(mesh_error, LOOSEST_QUADRATURE))


def _eigensolve(matrices: CellMatrices, options: SolveOptions) -> Eigenpair:
    """The lowest eigenpair of the shifted matrices. It frees their `energy`."""
    discrete = matrices.discrete
    if not discrete.space.size:
        raise InputError(
            f"At order {discrete.space.order} every node of this mesh lies on the "
            "boundary, where the prior vanishes. Raise the order, or let femprior "
            "refine the mesh (adapt=True)."
        )
    energy = matrices.energy
    del matrices.energy

    # An iteration leaves its error in the highest degrees, where it would be mistaken
    # for the error of the mesh and cause needless refinement.
    tol = options.tol if options.final else options.tol / 10
    accuracy = Accuracy(EIGEN_SHARE * tol, _varying_N(discrete))
    solver = options.solver
    if solver == "auto" and not discrete.hamiltonian.elliptic:
        solver = "direct"
    least_potential = matrices.least_potential - matrices.shift
    if options.start is not None and solver == "auto":
        previous = options.start.eigenpair
        eigenpair = continued(
            energy, matrices.mass, least_potential, accuracy, previous
        )
        if eigenpair is not None:
            return eigenpair
    return lowest_eigenpair(
        energy, matrices.mass, least_potential, matrices.tensor, accuracy, solver
    )


def _varying_N(discrete: DiscreteHamiltonian) -> Array | None:
    """N at the unknowns, if it can vary. Then ⟨N⟩ feels any error in ψ."""
    problem = discrete.hamiltonian.problem
    constant = discrete.constant and problem.targets.slope is not None
    if problem.direction is None or constant:
        return None
    space = discrete.space
    N = np.empty(space.size + 1)
    nodes = Rule(inset(space.element.nodes, 0.01), np.ones(space.element.size))
    for samples in batches(space.mesh, nodes):
        unknowns = space.unknowns[:, samples.cells]
        N[unknowns] = discrete.hamiltonian.N(samples, discrete.v(samples))
    return N[:-1]


def _discretisation_error(estimator: ErrorEstimator, options: SolveOptions) -> Estimate:
    """The error of the energy by cell.

    It is read from the decay of ψ's expansion. At order 1, or if the state collapses,
    that tells too little, and the energy is compared with that of another order.
    """
    hamiltonian = estimator.discrete.hamiltonian
    mesh = estimator.space.mesh
    order = estimator.space.order
    if hamiltonian.elliptic and order > 1:
        return estimator.from_decay(options.corner_exponents)

    no_decay = np.ones(mesh.size)
    space = Space(mesh, order - 1 if order > 1 else 2)
    if not space.size:
        return Estimate(no_decay * estimator.eigenpair.value / mesh.size, no_decay)
    # A lower order can share the samples of F.
    rule = estimator.discrete.rule if order > 1 else None
    matrices = CellMatrices(DiscreteHamiltonian(hamiltonian, space, rule))
    loose = replace(options, tol=max(options.tol, 1e-6), final=True, start=None)
    eigenpair = _eigensolve(matrices, loose)
    other = ErrorEstimator(matrices, eigenpair, space.gather(eigenpair.x))
    if hamiltonian.elliptic:
        return Estimate(
            estimator.from_higher(other, options.corner_exponents), no_decay
        )
    return Estimate(estimator.from_collapse(other), no_decay)
