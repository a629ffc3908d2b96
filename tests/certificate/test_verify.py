"""`verify` repeats every kind of bound, and refuses a proof that proves nothing."""

import json
from dataclasses import replace
from pathlib import Path

import meshio
import numpy as np
import pytest
from scipy import stats

import femprior as fp
from femprior.bounds import gill_levit, van_trees
from femprior.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::femprior.ConvergenceWarning")

LINE = fp.interval(-1, 1)
SQUARE = fp.box((-1, 1), (-1, 1))
CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
ELL = fp.polygon([(-1, -1), (0, -1), (0, 0), (1, 0), (1, 1), (-1, 1)])
DISC = fp.ball((0, 0), 1)
MESHES = Path(__file__).parents[2] / "meshes"
NORMAL = fp.models.normal("x")


def fixed(problem):
    return fp.solve(problem, adapt=False, order=4)


def rough(problem):
    return fp.tighten(problem, tol=0.1)


def swept(problem):
    return fp.sweep(problem, n=[problem.n / 2, problem.n]).results[1]


def given(method, prior):
    return lambda problem: method(problem, prior)


WAYS = {
    "interval": (fp.solve, LINE, {"fisher": "1 + x^2", "n": 1e12}),
    "corner": (fp.solve, ELL, {"fisher": "x^2 + y^2", "n": 100}),
    "curved mesh": (fp.solve, MESHES / "disc.msh", {"fisher": 1}),
    "tetrahedra": (fixed, MESHES / "step.msh", {"fisher": 1}),
    "ball": (fixed, fp.ball((0, 0, 0), 1), {"fisher": 1}),
    "prism": (fixed, ELL * LINE, {"fisher": 1}),
    "fixed mesh": (fixed, ELL, {"fisher": "2 + x", "target": "x"}),
    "curve": (fp.solve, ELL, {"fisher": "1 + x^2 + y^2", "target": "x + y^2"}),
    "four parameters": (
        fp.solve,
        SQUARE * SQUARE,
        {"fisher": "2 + x2", "target": "x1"},
    ),
    "tilted": (fp.tighten, LINE, {"fisher": 1, "direction": "1 + x/2"}),
    "tilted curve": (
        rough,
        SQUARE,
        {"fisher": 1, "target": "x", "direction": "[2 + x, 0]"},
    ),
    "sweep": (swept, LINE, {"fisher": "2 + x", "n": 30}),
    "tighten": (fp.tighten, LINE, {"fisher": 1}),
    "tighten, large n": (fp.tighten, LINE, {"fisher": 1, "n": 1e8}),
    "tighten, corner": (rough, ELL, {"fisher": 1}),
    "tighten, curved mesh": (rough, MESHES / "disc.msh", {"fisher": 1}),
    "tighten, curve": (rough, DISC, {"fisher": 1, "target": "x"}),
    "tighten, null direction": (
        fp.tighten,
        SQUARE,
        {"fisher": [[1, 1], [1, 1]], "n": 10},
    ),
    "van Trees": (given(van_trees, stats.norm(0, 1 / 8)), LINE, {"fisher": 1}),
    "van Trees, nuisance": (
        given(van_trees, "(1 - x^2)^2 * (1 - y^2)^2"),
        SQUARE,
        {"fisher": [[2, 1], [1, 2]], "target": "x"},
    ),
    "best field": (given(gill_levit, 1), DISC, {"fisher": 1}),
    "prior with a jump": (
        given(gill_levit, "(1 + (x > 0.3)) * x^2"),
        LINE,
        {"fisher": 1},
    ),
    "prior with poles": (
        given(gill_levit, stats.beta(0.5, 0.5, -1, 2)),
        LINE,
        {"fisher": 1},
    ),
    "given field": (given(gill_levit, 1), LINE, {"fisher": 1, "direction": "1 - x^2"}),
    "point masses": (fp.minimax, LINE, {"model": NORMAL}),
    "minimax by Fisher": (fp.minimax, LINE, {"model": NORMAL, "n": 1e7}),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_saved_result_proves_its_bound_whatever_number_it_states(way, tmp_path):
    method, domain, arguments = WAYS[way]
    problem = fp.Problem(domain, **arguments)
    result = method(problem)
    replace(result, bound=7.0).save(tmp_path / "a.npz")
    found = fp.verify(problem, fp.load(tmp_path / "a.npz"))
    assert found == pytest.approx(result.bound, rel=2e-4)
    assert found == pytest.approx(fp.verify(problem, result), rel=1e-9)


@pytest.mark.parametrize(
    ("changes", "exact"),
    [
        ({"n": 10}, 1 / (10 + np.pi**2)),
        ({"fisher": "x^2"}, 1 / (1 / 3 - 2 / np.pi**2 + np.pi**2)),
        ({"model": fp.models.normal("3 * x")}, 1 / (9 + np.pi**2)),
        ({"target": "x^3"}, (1 - 6 / np.pi**2) ** 2 / (1 + np.pi**2)),
        ({"domain": fp.interval(-1, 5)}, 1 / (1 + np.pi**2)),
    ],
)
def test_the_cosine_prior_gives_its_closed_form_for_other_problems(changes, exact):
    problem = fp.Problem(LINE, 1)
    result = fp.solve(problem, tol=1e-10)
    found = fp.verify(problem.replace(**changes), result)
    assert found == pytest.approx(exact, rel=1e-7)


def test_two_points_give_their_bayes_risk_at_another_n():
    problem = fp.Problem(LINE, model=NORMAL)
    exact = stats.norm(4, 2).expect(lambda y: np.cosh(y) ** -2, lb=-30, ub=30)
    found = fp.verify(problem.replace(n=4), fp.minimax(problem))
    assert found == pytest.approx(exact, rel=1e-6)
    with pytest.raises(fp.InputError, match="needs a model"):
        fp.verify(fp.Problem(LINE, 1), fp.minimax(problem))


@pytest.mark.parametrize("seed", range(6))
def test_a_hole_or_a_thin_cut_anywhere_under_the_prior_is_refused(seed):
    random = np.random.default_rng(seed)
    x, y = random.uniform(-0.8, 0.8, 2)
    holed = fp.polygon(CORNERS, holes=[(x, y) + 1e-4 * CORNERS])
    # Its ends lie beyond the prior, so only its sides meet the prior's cells.
    cut = fp.polygon(3 * CORNERS, holes=[(x, y) + CORNERS * (2, 1e-5)])
    tail = LINE if seed % 2 else None
    result = fixed(fp.Problem(SQUARE * tail if tail else SQUARE, 1))
    for domain in (holed, cut):
        with pytest.raises(fp.InputError, match="outside the domain"):
            fp.verify(fp.Problem(domain * tail if tail else domain, 1), result)
    around = fp.polygon(3 * CORNERS, holes=[(1.5, 0) + CORNERS / 2])
    found = fp.verify(fp.Problem(around * tail if tail else around, 1), result)
    assert found == pytest.approx(result.bound, rel=1e-9)


@pytest.mark.parametrize(
    ("solved", "other", "target"),
    [
        (LINE, fp.interval(-1, 0.999), None),
        (SQUARE, DISC, None),
        (SQUARE, ELL, None),
        (DISC, fp.polygon(CORNERS * (1, 0.999)), None),
        (DISC, fp.polygon([(1, 0), (0, 1), (-1, 0), (0, -1)]), None),
        (SQUARE, fp.box((-1, 0.9), (-1, 1)), "x"),
        (DISC, fp.polygon(CORNERS, holes=[(0.5, 0) + CORNERS * (1e-4, 0.5)]), "x"),
    ],
)
def test_a_prior_that_leaves_the_domain_is_refused(solved, other, target):
    result = fp.solve(fp.Problem(solved, 1, target=target))
    with pytest.raises(fp.InputError, match=r"outside the domain|in one piece"):
        fp.verify(fp.Problem(other, 1, target=target), result)


def test_a_prior_may_touch_a_slit_but_not_cross_it():
    """The slit runs from the centre of the square to its right side."""
    rim = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0)]
    points = np.column_stack([[(0, 0), *rim], np.zeros(10)])
    mesh = meshio.Mesh(points, [("triangle", [(0, i, i + 1) for i in range(1, 9)])])
    slit = fp.Problem(fp.read_mesh(mesh, merge=False), 1)
    for own in (fp.solve(slit), rough(slit)):
        assert fp.verify(slit, own) == pytest.approx(own.bound, rel=1e-4)
    with pytest.raises(fp.InputError, match=r"outside the domain, near x=0.*y=0"):
        fp.verify(slit, fixed(fp.Problem(fp.read_mesh(mesh), 1)))


def test_mesh_data_are_read_on_the_problems_own_mesh(tmp_path):
    points = np.column_stack([[-1, -0.5, 0, 1], np.zeros((4, 2))])
    cells = [("line", [[0, 1], [1, 2], [2, 3]])]
    mesh = meshio.Mesh(points, cells, cell_data={"gain": [[2.0, 2.0, 6.0]]})
    result = fp.solve(fp.Problem(LINE, 1), tol=1e-10)
    found = fp.verify(fp.Problem(fp.read_mesh(mesh), "gain"), result)
    assert found == pytest.approx(1 / (4 + np.pi**2), rel=1e-7)


def tampered(result, folder, name, change):
    result.save(folder / "a.npz")
    arrays = dict(np.load(folder / "a.npz"))
    np.savez(folder / "a.npz", **arrays | {name: change(arrays[name])})
    return fp.load(folder / "a.npz")


def test_leaks_are_refused_or_taken_off(tmp_path):
    problem = fp.Problem(LINE, 1, n=0)
    result = fp.solve(problem)
    lifted = tampered(result, tmp_path, "density/psi/values", lambda v: v + 1)
    with pytest.raises(fp.InputError, match=r"crosses the boundary at x=-?1\b"):
        fp.verify(problem, lifted)
    # A lifted ψ has a lower Rayleigh quotient than any that vanishes at the ends.
    lifted = tampered(result, tmp_path, "density/psi/values", lambda v: v + 1e-3)
    share = 2 * 2 * 1e-6
    exact = (1 + 8e-3 / np.pi + 2e-6) / np.pi**2
    assert 1.5 * share < 1 - fp.verify(problem, lifted) / exact < 2.1 * share


@pytest.mark.parametrize("domain", [LINE, SQUARE])
def test_a_false_divergence_and_a_broken_flux_are_refused(domain, tmp_path):
    problem = fp.Problem(domain, 1)
    result = gill_levit(problem, "1 + (x > 0)", tol=1e-2)

    def no_divergence(values):
        values[:, 0] = 0
        return values

    def one_cell_doubled(values):
        values[..., np.abs(values).sum(axis=(0, 1, 2)).argmax()] *= 2
        return values

    for change, words in ((no_divergence, "divergence"), (one_cell_doubled, "jumps")):
        with pytest.raises(fp.InputError, match=words):
            fp.verify(problem, tampered(result, tmp_path, "field/values", change))


def test_poles_other_shapes_and_format_1_are_refused():
    result = fp.solve(fp.Problem(LINE, 1))
    old = fp.load(Path(__file__).parents[1] / "data" / "format1.npz")
    for problem, given_result, words in (
        (fp.Problem(LINE, "1 / abs(x - 0.3)"), result, "pole at x=0.3"),
        (fp.Problem(SQUARE, 1, target="x"), result, "1 parameter"),
        (fp.Problem(LINE, 1, target=["x", "x^2"]), result, "1 target"),
        (fp.Problem(LINE, 1), "run.npz", "fp.load"),
        (fp.Problem(fp.ball((1, 2), 1), 0), old, "holds no field"),
    ):
        with pytest.raises(fp.InputError, match=words):
            fp.verify(problem, given_result)


def test_the_command_takes_the_result_and_then_the_problem(tmp_path, capfd):
    path = tmp_path / "run.npz"
    mesh = MESHES / "disc.msh"
    fp.solve(fp.Problem(mesh, 1)).save(path)
    arguments = ["verify", str(path), str(mesh), "--fisher", "1", "-n", "5"]
    outputs = []
    for more, status in ((["--json"], 0), ([], 0), (["--tol", "0.1"], 2)):
        with pytest.raises(SystemExit) as stop:
            main(arguments + more)
        assert stop.value.code == status
        outputs.append(capfd.readouterr().out)
    exact = 2 / (5 + 2 * 2.404825557695773**2)  # the first zero of J₀
    assert json.loads(outputs[0])["bound"] == pytest.approx(exact, rel=1e-3)
    assert "0.1207" in outputs[1]
