"""`assemble`: the sparse matrices of the weak form on the given mesh."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral

import numpy as np
import skfem
from scipy import sparse

from femprior import weak_form
from femprior.arrays import Array
from femprior.bounds.checks import require_problem
from femprior.errors import InputError
from femprior.fem.assembly import weighted_mass
from femprior.fem.element import quadrature
from femprior.fem.form import Form
from femprior.fem.samples import Samples, batches
from femprior.fem.space import Space
from femprior.problem import Problem
from femprior.result.skfem_mesh import skfem_mesh
from femprior.worst_case.ground.adaptive import refusing_rounding, require_fit
from femprior.worst_case.ground.hamiltonian import hamiltonian_of
from femprior.worst_case.ground.kernel import CellMatrices, DiscreteHamiltonian
from femprior.worst_case.ground.spectrum import lowest_eigenvalues
from femprior.worst_case.solve import checked_order

# scikit-fem loops in Python over all pairs of basis functions, and each pair costs as
# much as a hundred cells more. Past so many pairs in all, it would take long.
MOST_PAIRS = 10**5


@dataclass(frozen=True, eq=False)
class Matrices:
    """The matrices that `assemble` returns, over all degrees of freedom of `basis`.

    The eigenproblem is (stiffness + n · potential) ψ = E · mass ψ, in the rows and
    columns `interior`.

    Attributes
    ----------
    stiffness : scipy.sparse.csr_array
        Σ ∫ D_jψ D_jφ, where D_jψ = (div v_j) ψ + 2 v_j·∇ψ.
    potential : scipy.sparse.csr_array
        ∫ M ψ φ, where M = Σ v_jᵀ F v_j.
    mass : scipy.sparse.csr_array
        ∫ ψ φ.
    interior : numpy.ndarray
        The degrees of freedom that are not on the boundary, where ψ vanishes.
    """

    stiffness: sparse.csr_array
    potential: sparse.csr_array
    mass: sparse.csr_array
    interior: Array
    _discrete: DiscreteHamiltonian = field(repr=False)

    @cached_property
    def basis(self) -> skfem.CellBasis:
        """The scikit-fem basis, in the user's coordinates.

        Curved cells are quadratic here, while the matrices follow their exact shape.
        """
        space = self._discrete.space
        rule = tuple(self._discrete.rule)
        return skfem.CellBasis(skfem_mesh(space.mesh), space.element, quadrature=rule)

    def eigenvalues(self, k: int = 1) -> Array:
        """The k lowest energies, by ARPACK.

        Their quadrature is not checked, so they give no guaranteed bound.

        Parameters
        ----------
        k : int
            How many, at most the number of `interior` unknowns.

        Returns
        -------
        numpy.ndarray
            The energies in ascending order, each as often as its multiplicity.

        Examples
        --------
        >>> import femprior as fp
        >>> problem = fp.Problem(fp.box((0, 1), (0, 1)), 0, direction="gradient")
        >>> energies = fp.assemble(problem, order=6).eigenvalues(3)
        >>> (energies / (4 * np.pi**2)).round(2)
        array([2., 5., 5.])
        """
        if not isinstance(k, Integral) or not 1 <= k <= len(self.interior):
            raise InputError(
                f"k is {k!r:.40}, but there are {len(self.interior)} interior "
                "unknowns. Ask for no more eigenvalues than that, or raise the order."
            )
        # The kernel shifts H before it sums, so that a large n cancels no digits.
        cells = CellMatrices(self._discrete)
        with refusing_rounding():
            return cells.shift + lowest_eigenvalues(cells.energy, cells.mass, int(k))


def assemble(problem: Problem, *, order: int = 2) -> Matrices:
    """The sparse matrices of the energy n⟨M⟩ + ⟨P⟩ on the problem's mesh.

    scikit-fem integrates the forms in `femprior.weak_form`. On a large mesh or at a
    high order, the faster kernel of `solve` gives the same matrices.

    Parameters
    ----------
    problem : Problem
        It gives the mesh, the Fisher information F and the fields v_j. Fields that
        vary are replaced by continuous finite-element functions.
    order : int
        The polynomial order of the Lagrange elements.

    Returns
    -------
    Matrices
        `stiffness`, `potential` and `mass`, with the `interior` unknowns, the
        scikit-fem `basis` and the lowest `eigenvalues`.

    References
    ----------
    M. Tsang, "Physics-inspired forms of the Bayesian Cramér-Rao bound" (2020),
    eqs. 3.3 to 3.6.

    Examples
    --------
    >>> import femprior as fp
    >>> matrices = fp.assemble(fp.Problem(fp.interval(-1, 1), 1), order=8)
    >>> matrices.eigenvalues(1).round(4)  # 1 + π²
    array([10.8696])
    """
    require_problem(problem)
    problem.require_regular()
    if problem.domain.periodic.any():
        raise InputError(
            "assemble cannot take a circle, since scikit-fem's basis is not periodic. "
            "Use solve, or let the parameter range over an interval."
        )
    order = checked_order(problem, order)
    mesh = problem.domain.mesh
    require_fit(mesh, order)

    hamiltonian = hamiltonian_of(problem)
    # The rule is exact for a quartic F, and for fields v_j up to cubic ones.
    field_degree = 0 if hamiltonian.direction.constant is not None else min(order, 3)
    rule = quadrature(mesh.dimension, 2 * order + 4 + 2 * field_degree)
    discrete = DiscreteHamiltonian(hamiltonian, Space(mesh, order), rule)

    space = Space(mesh, order, dirichlet=False)
    size = space.element.size
    pairs = size**2 * (mesh.size + 100)
    cell_matrices = _by_scikit_fem if pairs <= MOST_PAIRS else _by_kernel
    blocks = np.empty((3, mesh.size, size, size))
    for samples in batches(mesh, rule):
        blocks[:, samples.cells] = cell_matrices(discrete, samples)
    stiffness, potential, mass = (
        Form(space, own).matrix().sorted_indices() for own in blocks
    )
    interior = np.flatnonzero(discrete.space.free)
    return Matrices(stiffness, potential, mass, interior, discrete)


def _by_scikit_fem(discrete: DiscreteHamiltonian, samples: Samples) -> list[Array]:
    """The stiffness, potential and mass (cells, b, b) of a batch of cells."""
    mesh = samples.mesh
    basis = skfem.CellBasis(
        mesh.topology,
        discrete.space.element,
        mapping=_ExactMapping(samples),
        elements=np.arange(mesh.size)[samples.cells],
        quadrature=tuple(samples.rule),
        disable_doflocs=True,
    )
    v = _by_cell(discrete.field.at(samples), samples)
    div_v = _by_cell(discrete.field.divergence(samples), samples)
    M = _by_cell(discrete.hamiltonian.M(samples, discrete.v(samples)), samples)
    return [
        weak_form.stiffness.elemental(basis, v=v, div_v=div_v).tolocal(),
        weak_form.potential.elemental(basis, M=M).tolocal(),
        weak_form.mass.elemental(basis).tolocal(),
    ]


def _by_kernel(discrete: DiscreteHamiltonian, samples: Samples) -> list[Array]:
    """The same matrices, by the kernel of `solve`."""
    order = discrete.space.order
    v = discrete.v(samples)
    M = discrete.hamiltonian.M(samples, v)
    stiffness, _ = discrete.stiffness(samples, v)
    potential = weighted_mass(samples, order, M)
    return [stiffness, potential, weighted_mass(samples, order, np.ones(M.shape))]


class _ExactMapping(skfem.Mapping):
    """The map onto a batch of cells, at its quadrature points only.

    scikit-fem's own mappings would replace curved cells by quadratic ones.
    """

    def __init__(self, samples: Samples) -> None:
        self.theta = _by_cell(samples.theta, samples)
        self.inverse = _by_cell(samples.inverse, samples)
        self.volume = _by_cell(samples.volume, samples)

    def F(self, X: Array, tind: Array | None = None) -> Array:
        return self.theta

    def invDF(self, X: Array, tind: Array | None = None) -> Array:
        return self.inverse

    def detDF(self, X: Array, tind: Array | None = None) -> Array:
        return self.volume


def _by_cell(values: Array, samples: Samples) -> Array:
    """Values (..., points, cells) in scikit-fem's layout (..., cells, points)."""
    shape = values.shape[:-2] + samples.theta.shape[1:]
    return np.ascontiguousarray(np.broadcast_to(values, shape).swapaxes(-1, -2))
