"""`assemble`: the D-operator's sparse matrices on the given mesh, for the user's own work."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral

import numpy as np
import skfem
from scipy import sparse

from femprior.arrays import Array
from femprior.bounds.checks import require_problem
from femprior.errors import InputError
from femprior.fem import assembly
from femprior.fem.eigen import lowest_values
from femprior.fem.element import quadrature
from femprior.fem.form import Form
from femprior.fem.samples import batches
from femprior.fem.space import Space
from femprior.problem import Problem
from femprior.result.skfem_mesh import skfem_mesh
from femprior.worst_case.ground.adaptive import hamiltonian_of, require_fit
from femprior.worst_case.ground.kernel import Assembled, Discrete
from femprior.worst_case.solve import checked_order


@dataclass(frozen=True, eq=False)
class Matrices:
    """H = stiffness + n · potential, and the mass, over all degrees of freedom of `basis`.

    The prior vanishes on the boundary, so the eigenproblem keeps only the rows and columns `interior`.
    """

    stiffness: sparse.csr_array
    potential: sparse.csr_array
    mass: sparse.csr_array
    interior: Array
    _discrete: Discrete = field(repr=False)

    @cached_property
    def basis(self) -> skfem.CellBasis:
        """The scikit-fem basis, in the user's coordinates."""
        space = self._discrete.space
        return skfem.CellBasis(
            skfem_mesh(space.mesh), space.element, quadrature=tuple(self._discrete.rule)
        )

    def eigenvalues(self, k: int = 1) -> Array:
        """The k lowest energies, by ARPACK. Unlike `solve`'s, their quadrature is not checked."""
        if not isinstance(k, Integral) or not 1 <= k <= len(self.interior):
            raise InputError(
                f"k is {k!r:.40}, but there are {len(self.interior)} interior unknowns. "
                "Ask for no more eigenvalues than that, or raise the order."
            )
        assembled = Assembled(self._discrete)
        return assembled.floor + lowest_values(assembled.energy, assembled.mass, int(k))


def assemble(problem: Problem, *, order: int = 2) -> Matrices:
    """The weak form Σ ∫ D_jψ D_jφ + n ∫ M ψ φ on the problem's mesh, with Lagrange elements of this order."""
    require_problem(problem)
    problem.require_regular()
    mesh, order = problem.domain.mesh, checked_order(problem, order)
    require_fit(mesh, order)
    operator, space = hamiltonian_of(problem), Space(mesh, order)
    field_degree = 0 if operator.direction.constant is not None else 2 * min(order, 3)
    rule = quadrature(mesh.dimension, 2 * order + 4 + field_degree)
    discrete, everywhere = (
        Discrete(operator, space, rule),
        Space(mesh, order, dirichlet=False),
    )
    stiffness, potential = np.empty(
        (2, mesh.size, space.element.size, space.element.size)
    )
    for samples in batches(mesh, rule):
        v = discrete.field(samples)
        stiffness[samples.cells] = discrete.stiffness(samples, v)[0]
        potential[samples.cells] = assembly.weighted_mass(
            samples, order, operator.information(samples, v)
        )
    forms = (
        Form(everywhere, stiffness),
        Form(everywhere, potential),
        assembly.mass(everywhere, rule),
    )
    stiffness, potential, mass = (form.matrix().sorted_indices() for form in forms)
    return Matrices(stiffness, potential, mass, np.flatnonzero(space.free), discrete)
