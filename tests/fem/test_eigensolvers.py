"""The dense, ARPACK and multigrid eigensolvers: agreement, limits and repeatability."""

import random
import threading

import meshio
import numpy as np
import pytest
import skfem
from known_states import assert_meets, rough_cube, spectral_energy
from scipy import sparse
from scipy.sparse.linalg import ArpackError
from threadpoolctl import threadpool_limits

import femprior as fp
from femprior.numerics.matrices import superlu
from femprior.numerics.multigrid import SplitMatrix, coarsened, v_cycle
from femprior.worst_case.solve import solve_run

WELL = "(x - 0.4)^2 + 2*(y - 0.7)^2"


@pytest.mark.parametrize(
    ("dimension", "side", "order"), [(2, 60, 2), (2, 100, 1), (3, 10, 2)]
)
def test_multigrid_agrees_with_forced_arpack(dimension, side, order):
    problem = fp.Problem(rough_cube(dimension, side), WELL, n=300, direction="gradient")
    auto, forced = (
        fp.solve(problem, order=order, adapt=False, tol=1e-9, solver=s)
        for s in ("auto", "arpack")
    )
    assert (auto.solver, forced.solver) == ("lobpcg", "arpack")
    assert auto.bound == pytest.approx(forced.bound, rel=1e-9)
    theta = problem.domain.sample(50)
    assert auto.wavefunction(*theta) == pytest.approx(
        forced.wavefunction(*theta), abs=1e-3
    )


@pytest.mark.parametrize("uneven", [0, 1e-3, 0.5])
def test_multigrid_agrees_with_forced_arpack_however_much_N_varies(uneven):
    direction = f"[[1 + 0.4*x*y + {uneven}*x, 0.8], [0.3*y, 1 - 0.4*x*y]]"
    problem = fp.Problem(rough_cube(2, 46), WELL, n=300, direction=direction)
    auto, forced = (
        fp.solve(problem, adapt=False, tol=1e-9, solver=s) for s in ("auto", "arpack")
    )
    assert auto.solver == "lobpcg"
    assert auto.bound == pytest.approx(forced.bound, rel=1e-9)


@pytest.mark.parametrize(
    ("side", "order", "gap"), [(150, 2, 1e-4), (80, 4, 1e-4), (80, 4, 1e-6)]
)
def test_multigrid_does_not_stop_early_among_slivers_where_arpack_goes_on(
    side, order, gap
):
    lines = np.linspace(0, 1, side)
    mesh = skfem.MeshTri.init_tensor(
        np.sort(np.append(lines, lines[1:-1] + gap)), np.linspace(0, 1, 10)
    )
    auto, forced = (
        fp.solve(fp.Problem(mesh, 1), order=order, adapt=False, solver=s)
        for s in ("auto", "arpack")
    )
    assert auto.bound == pytest.approx(forced.bound, rel=1e-4)


def shuffled(domain):
    rng = np.random.default_rng(0)
    mesh = domain.mesh
    numbers = rng.permutation(mesh.points.shape[1])
    points = np.zeros((mesh.points.shape[1], 3))
    points[numbers, : mesh.dimension] = mesh.vertices.T
    cells = rng.permutation(numbers[mesh.cells.T])
    return fp.read_mesh(
        meshio.Mesh(points, [(("triangle", "tetra")[mesh.dimension - 2], cells)])
    )


@pytest.mark.parametrize(
    ("dimension", "side", "order"), [(2, 50, 2), (2, 30, 3), (2, 92, 1), (3, 9, 2)]
)
def test_a_sweep_on_a_shuffled_mesh_agrees_with_the_mesh_in_order(
    dimension, side, order, monkeypatch
):
    monkeypatch.setattr("femprior.fem.ground.MULTIGRID_SIZE", {dimension: 0})
    domain = rough_cube(dimension, side)
    options = {"order": order, "adapt": False, "tol": 1e-8}
    problem = fp.Problem(domain, WELL, n=301, direction="gradient")
    expected = fp.solve(problem, **options)
    *_, result = solve_run(
        problem.replace(domain=shuffled(domain)), [300, 301], **options
    )
    assert result.solver == "lobpcg"
    assert result.bound == pytest.approx(expected.bound, rel=1e-8)
    theta = domain.sample(50)
    assert result.wavefunction(*theta) == pytest.approx(
        expected.wavefunction(*theta), abs=3e-3
    )


def test_a_v_cycle_nearly_inverts_a_matrix_without_strong_connections():
    """No aggregate forms, as in a high potential. The oracle is the product."""
    ones = np.ones(20_000)
    matrix = SplitMatrix(
        sparse.diags_array([ones[1:], 6 * ones], offsets=[-1, 0], format="csr")
    )
    levels, coarsest = coarsened(matrix)
    assert matrix.dot(v_cycle(levels, superlu(coarsest).solve, ones)) == pytest.approx(
        ones, abs=0.05
    )


def test_multigrid_owns_up_to_a_lower_well_that_the_mesh_is_too_coarse_for():
    """The narrow oscillator's energy is 4√n·40. The wide one's is 1% above it."""
    n = 1e6
    exact = 1.6e5
    narrow = "1600*((x - 0.253)^2 + (y - 0.31)^2)"
    wide = f"{(1.01 * exact - 4e3) / n} + (x - 0.7)^2 + (y - 0.7)^2"
    wells = f"min({narrow}, {wide})"
    problem = fp.Problem(rough_cube(2, 70), wells + "/2", n=n, direction="gradient")
    result = fp.solve(problem, adapt=False, tol=1e-4)
    assert result.solver == "lobpcg"
    assert result.mode == pytest.approx([0.7, 0.7], abs=0.02)
    assert 0 < result.energy / exact - 1 <= 3 * result.discretization_error


@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_arpack_can_be_forced_on_a_tiny_problem(tol):
    result = fp.solve(fp.Problem(fp.interval(-1, 1), 1), tol=tol, solver="arpack")
    assert result.solver == "arpack"
    assert_meets(result, 1 / (1 + np.pi**2), tol)


@pytest.mark.parametrize("lift", [2e-6, -2e-6])
def test_multigrid_tells_nearly_tied_wells_apart_as_arpack_does(lift):
    wells = f"min((x - 0.25)^2 + (y - 0.3)^2, {lift} + (x - 0.75)^2 + (y - 0.7)^2) + 1"
    problem = fp.Problem(rough_cube(2, 60), wells, n=1e5, direction="gradient")
    result = fp.solve(problem, adapt=False, tol=1e-9)
    forced = fp.solve(problem, adapt=False, tol=1e-9, solver="arpack")
    assert result.solver == "lobpcg"
    assert result.bound == pytest.approx(forced.bound, rel=1e-9)
    assert result.mode == pytest.approx(forced.mode, abs=1e-2)


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("lead", [1e-3, -1e-3])
def test_adapting_finds_the_lower_of_two_nearly_tied_oscillators(dimension, lead):
    """A narrow well, and a wide one that is raised to within `lead` of its energy."""
    n = 1e8
    centres = -0.53, 0.41

    def fisher(*theta):
        narrow, wide = (sum((x - centre) ** 2 for x in theta) for centre in centres)
        return (
            np.minimum(25 * narrow, wide + (8 + 10 * lead) * dimension / np.sqrt(n))
            / dimension
        )

    result = fp.solve(
        fp.Problem(fp.box(*[(-1, 1)] * dimension), fisher, n=n, direction="gradient"),
        tol=1e-6,
    )
    assert_meets(result, dimension / (10 * np.sqrt(n) * min(1, 1 + lead)), 1e-6)
    assert result.mode == pytest.approx([centres[lead < 0]] * dimension, abs=1e-3)


def test_a_crowded_spectrum_along_a_valley_matches_a_spectral_method():
    problem = fp.Problem(
        fp.box((-1, 1), (-1, 1)),
        "(1 + 1e4*x^2 + 1e-3*y^2)/2",
        n=1e4,
        direction="gradient",
    )
    energy = 1e4 + 2e4 + spectral_energy(lambda y: 10 * y**2, -1, 1)
    assert_meets(fp.solve(problem, tol=1e-6), 4 / energy, 1e-6)


@pytest.mark.parametrize(
    ("dimension", "side", "options"),
    [
        (1, 2, {}),
        (2, 2, {"solver": "arpack"}),
        (3, 2, {"tol": 1e-2}),
        (2, 60, {"adapt": False}),
    ],
)
def test_runs_repeat_exactly_and_leave_global_random_state_alone(
    dimension, side, options
):
    def run(seed):
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
        result = fp.solve(
            fp.Problem(rough_cube(dimension, side), "1 + (x - 0.3)^2", n=50), **options
        )
        assert np.random.random() == np.random.RandomState(seed).random()  # noqa: NPY002
        assert random.random() == random.Random(seed).random()
        return result.to_dict(), result.prior.psi.values.tobytes()

    assert run(1) == run(2)


def test_a_second_thread_changes_no_bit_and_calls_no_user_function(
    monkeypatch,
):
    callers = set()
    workers = set()
    dot = SplitMatrix.dot
    monkeypatch.setattr("femprior.threads.WORTHWHILE", 0)
    monkeypatch.setattr(
        SplitMatrix,
        "dot",
        lambda self, x: workers.add(threading.get_ident()) or dot(self, x),
    )

    def fisher(x, y):
        callers.add(threading.get_ident())
        return 1 + x * x + y

    def run(threads):
        with threadpool_limits(threads):
            result = fp.solve(fp.Problem(rough_cube(2, 50), fisher, n=50), adapt=False)
        return result.to_dict(), result.prior.psi.values.tobytes()

    alive = threading.active_count()
    alone = run(1)
    assert workers == {threading.get_ident()}
    assert run(2) == alone
    assert workers > callers == {threading.get_ident()}
    assert threading.active_count() <= alive


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"tol": tol}, "tol") for tol in (0, -1, np.nan, "small")),
        *(({"order": order}, "order") for order in (0, 2.5, 100)),
        ({"solver": "lapack"}, "arpack"),
        ({"order": 1, "adapt": False}, "boundary"),
    ],
)
def test_bad_options_are_refused_by_name(options, words):
    with pytest.raises(fp.InputError, match=words):
        fp.solve(fp.Problem(rough_cube(2, 1), 1), **options)


def test_problems_past_the_limits_are_refused_with_a_remedy():
    large = fp.Problem(rough_cube(3, 10), 1)
    for call in (
        lambda: fp.solve(large, order=10, adapt=False),
        lambda: fp.assemble(large, order=10),
    ):
        with pytest.raises(fp.InputError, match="lower order"):
            call()
    with pytest.raises(fp.InputError, match="one target at a time"):
        fp.solve(fp.Problem(fp.box(*[(0, 1)] * 4), 1, direction="gradient"))
    with pytest.raises(fp.InputError, match="Problem"):
        fp.solve(fp.interval(0, 1))


def test_a_failure_of_arpack_is_no_traceback(monkeypatch):
    def failing(*arguments, **options):
        raise ArpackError(-9999)

    monkeypatch.setattr("femprior.fem.eigen.eigsh", failing)
    monkeypatch.setattr("femprior.worst_case.ground.spectrum.eigsh", failing)
    problem = fp.Problem(rough_cube(2, 8), 1)
    for call in (
        lambda: fp.solve(problem),
        lambda: list(solve_run(problem, [1, 2])),
        lambda: fp.assemble(problem).eigenvalues(),
    ):
        with pytest.raises(fp.InputError, match="floating point"):
            call()
