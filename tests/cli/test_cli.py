"""The command, against closed forms."""

import json
import os
import re
import signal
import subprocess
import sys
import warnings
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import femprior as fp
from femprior.cli import main, progress
from femprior.progress import report

NORMAL_MEAN = 1 / (1 + np.pi**2)  # F = 1 on (−1, 1): the cosine-squared prior
LINE = ("--box", "-1:1", "--fisher", "1")


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Run the command in an empty folder, check its status, and return both outputs."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        out, err = capfd.readouterr()
        assert stop.value.code == status, err
        return out, err

    return run


@pytest.fixture
def answer(run):
    """The command's JSON, which must be strict."""
    return lambda *arguments: json.loads(
        run(*arguments, "--json")[0], parse_constant=pytest.fail
    )


def test_json_has_the_closed_form_under_the_attribute_names(answer):
    found = answer("solve", *LINE, "--tol", "1e-8")
    assert NORMAL_MEAN * (1 - 1e-8) < found["bound"] <= NORMAL_MEAN * (1 + 1e-14)
    assert found["energy"] == pytest.approx(1 + np.pi**2) and found["terms"][
        "P"
    ] == pytest.approx(np.pi**2)
    assert found["converged"] is True and found["targets"] == ["x"]
    assert all(
        hasattr(fp.solve(fp.Problem(fp.interval(0, 1), 1)), key) for key in found
    )


def test_text_rounds_the_closed_form_down(run):
    out, _ = run(
        "solve", *LINE, "--tol", "1e-9"
    )  # 0.0919996684, whose root is 0.3033144710
    assert re.search(r"^bound +0\.0919996$", out, re.M) and re.search(
        r"^rmse +0\.303314$", out, re.M
    )
    assert "No estimator of x" in out and "peaks at x=0\n" in out


def test_boxes_take_names_and_formulas_and_follow_a_mesh(answer, run):
    found = answer(
        "solve",
        "--box",
        "a=-pi/2:pi/2",
        "--box",
        "0:1",
        "--fisher",
        "0",
        "--direction",
        "gradient",
    )
    assert found["names"] == ["a", "y"] and found["energy"] == pytest.approx(
        4 + 4 * np.pi**2, rel=1e-4
    )
    run("example", "lshape")
    found = answer(
        "solve",
        "lshape.msh",
        "--box",
        "0:1",
        "--fisher",
        "0",
        "--direction",
        "gradient",
        "--tol",
        ".02",
    )
    assert found["energy"] == pytest.approx(
        4 * (9.6397238 + np.pi**2), rel=0.02
    )  # Jones's L-shape


@pytest.mark.parametrize(
    ("model", "information"),
    [
        ("normal(x, sigma=0.5) + normal(2*x)", 8),
        ("poisson([(x + 2)^2, (2 - x)^2])", 8),
        ("density(exp(-(data - x)^2 / 2) / sqrt(2*pi), (-inf, inf))", 1),
        (
            "quantum([1, exp(1j*(x + 1.5))] / sqrt(2), [[[.5, .5], [.5, .5]], [[.5, "
            "-.5], [-.5, .5]]])",
            1,
        ),
        ("my models.py:counts", 4),
    ],
)
def test_models_with_constant_information_give_the_cosine_bound(
    model, information, answer
):
    Path("my models.py").write_text(
        "import femprior as fp\nprint(1)\ncounts = fp.models.poisson(lambda x: (x + "
        "2) ** 2)"
    )
    found = answer("solve", "--box", "-1:1", "--model", model)
    assert found["bound"] == pytest.approx(1 / (information + np.pi**2), rel=1e-4)


def test_a_saved_run_is_described_and_drawn(answer, run):
    found = answer("solve", *LINE, "-o", "run.npz", "--plot", "a.png")
    assert answer("info", "run.npz") == found
    run("plot", "run.npz", "-o", "b.svg")
    assert (
        Path("a.png").read_bytes()[1:4] == b"PNG"
        and "<svg" in Path("b.svg").read_text()
    )
    assert sorted(os.listdir()) == ["a.png", "b.svg", "run.npz"]


def test_the_sample_l_shape_has_area_three_and_never_replaces_another_file(answer, run):
    assert "lshape" in run("example")[0].split()
    run("example", "lshape")
    assert answer("info", "lshape.msh")["measure"] == pytest.approx(3)
    assert re.search(r"^measure +3$", run("info", "lshape.msh")[0], re.M)
    Path("lshape.msh").write_text("mine")
    run("example", "lshape", status=2)
    assert Path("lshape.msh").read_text() == "mine"


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_sweep_follows_the_closed_form(jobs, answer):
    found = answer("sweep", *LINE, "-n", "1:1e4:3", "--jobs", jobs, "-o", "sweep.csv")
    assert found["n"] == [1, 100, 1e4]
    assert found["bound"] == pytest.approx(
        1 / (np.array(found["n"]) + np.pi**2), rel=1e-4
    )
    assert (
        np.loadtxt("sweep.csv", delimiter=",", skiprows=1, usecols=1).tolist()
        == found["bound"]
    )


def test_a_worker_that_exits_gives_one_line_and_no_file(run):
    Path("fatal.py").write_text(
        "import multiprocessing, os, femprior\n"
        "model = femprior.models.normal(lambda x: os._exit(3) if "
        "multiprocessing.parent_process() else x)\n"
    )
    arguments = (
        "sweep --box 0:1 --model fatal.py:model -n 1,2,3,4 --jobs 2 -o sweep.csv"
    )
    out, err = run(*arguments.split(), status=2)
    assert (
        out == ""
        and re.fullmatch("Error: A worker .*\n", err)
        and os.listdir() == ["fatal.py"]
    )


def test_sample_size_inverts_the_closed_form(answer, run):
    plain = ("sample-size", *LINE, "--rmse", "0.1", "--method", "solve")
    assert answer(*plain)["n"] == pytest.approx(100 - np.pi**2, rel=1e-3)
    assert "fewer than 90.1" in run(*plain)[0]
    coin = answer(
        "sample-size", "--box", "0:1", "--model", "bernoulli(x)", "--rmse", "0.118"
    )
    assert (coin["n"], coin["method"]) == (10, "minimax")  # RMSE = 1/(2 + 2√n)
    blind = answer("sample-size", "--box", "-1:1", "--fisher", "0", "--rmse", "0.1")
    assert blind["n"] is None and blind["finite"] is False


def test_minimax_names_a_mirror_image_and_has_no_upper_end(answer, run):
    mirror = ("minimax", "--box", "-1:1", "--box", "0:1", "--target", "x", "-n", "1e6")
    mirror += ("--model", "normal([x^2, y])")
    found = answer(*mirror)
    assert found["bound"] == pytest.approx(1, rel=1e-3) and found["upper"] is None
    assert "give almost the same data" in run(*mirror)[0]


def test_tighten_minimax_and_compare_give_the_published_normal_mean(answer, run):
    best = answer("tighten", *LINE)
    assert 0.297 < best["bound"] <= 0.30016993 and best["ceiling"] >= 0.30016991
    exact = answer(
        "minimax", "--box", "-1:1", "--model", "normal(x)"
    )  # Casella and Strawderman: 0.4496
    assert 0.449 < exact["bound"] <= 0.449601 and exact["upper"] >= 0.449599
    assert sum(exact["prior"]["weights"]) == pytest.approx(1)
    assert (
        "0.2384"
        in run("compare", "--box", "-1:1", "--model", "normal(x)", "--prior", "1")[0]
    )  # 1 − tanh 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("solve --fisher 1", "no parameter space"),
        ("solve --box 0:1", "--fisher or --model"),
        ("solve --box 0,1 --fisher 1", "LO:HI"),
        ("solve --box 0:1j --fisher 1", "real number"),
        ("solve --box 0:1 --fisher -1", "fisher"),
        ("solve --box 0:1 --fisher 1 --group a", "apply to a mesh"),
        ("solve none.msh --fisher 1", "none.msh"),
        ("solve --box 0:1 --model normal(x,mu=1)", "mean, sigma"),
        ("solve --box 0:1 --model open(x)", "poisson"),
        ("solve --box 0:1 --model normal(x)-normal(x)", "may be added"),
        ("solve --box 0:1 --model 1.5*normal(x)", "whole number"),
        ("solve --box 0:1 --model normal(x+(x>0.5))", "Use femprior minimax"),
        ("minimax --box 0:1 --fisher 1", "Give --model"),
        ("risk --box 0:1 --model normal(x) --prior x", "takes no prior"),
        ("risk --box 0:1 --model normal(x) --estimator best", "file.py:name"),
        ("risk --box 0:1 --model normal(x) --estimator empty.py:f", "no estimator"),
        ("solve --box 0:1 --model none.py:m", "does not exist"),
        ("solve --box 0:1 --model broken.py:m", "line 2 with ZeroDivisionError"),
        ("solve --box 0:1 --model empty.py:m", "no model named 'm'"),
        (
            "solve --box 0:1 --model broken.py:m -o none/a.npz",
            "no folder",
        ),  # before the model is even read
        ("solve --box 0:1 --model broken.py:m --plot a.doc", "picture format"),
        ("solve --box 0:1 --model broken.py:m -o a.png", ".npz"),
        ("solve a.msh --fisher 1 -o a.msh", "overwrite"),
        ("sweep --box 0:1 --fisher 1 -n 0:10:3", "LO:HI:COUNT"),
        ("sweep --box 0:1 --fisher 1 -n 1,2 --jobs 0", "--jobs"),
        ("sweep --box 0:1 --fisher 1", "--vary"),
        ("sweep --box 0:1 --fisher 1 --vary a=1,2", "no formula uses"),
        ("sweep --box 0:1 --fisher x --vary x=1,2", "is a parameter"),
        ("sweep --box 0:1 --fisher 1 --vary 2=1,2", "needs a name"),
        ("sweep --box 0:1 --fisher 1 -n 1,2 -o a.npz", ".csv"),
        ("plot empty.py", "Cannot load"),
        ("example nothing", "lshape"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_fault(arguments, words, run):
    Path("broken.py").write_text("\n1 / 0")
    Path("empty.py").touch()
    out, err = run(*arguments.split(), status=2)
    assert (
        out == "" and words in err and sorted(os.listdir()) == ["broken.py", "empty.py"]
    )


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_keeps_its_count_and_shows_only_on_a_terminal(
    capsys, caplog, monkeypatch, terminal
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")  # rich would draw in both cases
    monkeypatch.setenv("TERM", "xterm")
    display = progress.Display()
    with caplog.at_level("INFO"):
        report("sweeping", done=2, total=5)
        report("one step")
    for record in caplog.records:
        display.emit(record)
    display.finished = Mock(
        wait=Mock(side_effect=[False, False, True])
    )  # two ticks, then the end
    display.show()
    out, err = capsys.readouterr()
    assert out == "" and (
        ("40%" in err and "one step" in err) if terminal else err == ""
    )


def test_json_is_alone_on_stdout_when_the_model_runs_a_program(tmp_path):
    model = tmp_path / "noisy.py"
    model.write_text(
        "import os, femprior\nos.system('echo noise')\nmodel = "
        "femprior.models.normal('x')\n"
    )
    arguments = ["solve", "--box", "0:1", "--model", f"{model}:model", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "femprior", *arguments], capture_output=True, text=True
    )
    assert json.loads(done.stdout)["energy"] == pytest.approx(
        1 + 4 * np.pi**2
    )  # a box's ground state
    assert done.stderr == "noise\n"


def modules_after(*arguments):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    code += "import femprior.cli as c; c.main()"
    return set(
        subprocess.check_output(
            [sys.executable, "-c", code, *arguments], text=True
        ).split()
    )


def test_help_and_a_small_solve_import_nothing_slow():
    assert not {"numpy", "scipy", "skfem"} & modules_after("--help")
    slow = {
        "matplotlib",
        "meshio",
        "shapely",
        "scipy.stats",
        "scipy.optimize",
        "scipy.spatial",
    }
    assert not slow & modules_after("solve", *LINE)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_leaves_no_traceback_and_no_file(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\nprint('started', flush=True)\ntime.sleep(60)"
    )
    command = [
        sys.executable,
        "-m",
        "femprior",
        "solve",
        "--box",
        "0:1",
        "--model",
        "slow.py:m",
        "-o",
        "a.npz",
    ]

    def hear_interrupts():  # a background job inherits them ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=hear_interrupts
    ) as child:
        assert child.stderr.readline() == b"started\n"
        child.send_signal(signal.SIGINT)
        assert b"Traceback" not in child.stderr.read() and child.wait() == 130
    assert os.listdir(tmp_path) == ["slow.py"]


def test_the_hardest_curve_of_a_blind_nuisance_is_the_diagonal_also_after_loading(
    answer, run
):
    problem = (
        "--box",
        "-1:1",
        "--box",
        "-1:1",
        "--fisher",
        "[[1, 0], [0, 0]]",
        "--target",
        "x",
    )
    found = answer("solve", *problem, "--direction", "1,1", "-o", "run.npz")
    x, y = found["curve"]["points"]
    assert found["bound"] == pytest.approx(
        NORMAL_MEAN, rel=1e-4
    ) and x == pytest.approx(y, abs=1e-3)
    assert (
        answer("info", "run.npz") == found
        and "lies on a curve" in run("info", "run.npz")[0]
    )


def test_a_named_constant_is_swept_in_the_model_the_box_and_n(answer):
    found = answer(
        *("sweep", "--box", "-sigma:sigma", "--model", "normal(x, sigma=sigma)"),
        *("-n", "sigma²", "--vary", "sigma=1:4:3:log"),
    )
    sigma = np.array([1, 2, 4])
    assert found["sigma"] == sigma.tolist()
    assert found["bound"] == pytest.approx(1 / (1 + np.pi**2 / sigma**2), rel=1e-4)


def test_a_sweep_that_fails_at_one_value_prints_and_saves_the_others(run):
    arguments = "sweep --box -1:1 --fisher a --vary a=1,-1 -o a.csv"
    out, err = run(*arguments.split(), status=2)
    assert "At a = -1" in err and "0.0919" in out
    assert len(Path("a.csv").read_text().splitlines()) == 2


def test_circles_and_boxes_keep_the_order_in_which_they_were_typed(answer):
    found = answer("solve", "--circle", "0:2*pi", "--fisher", "3")
    assert found["bound"] == pytest.approx(1 / 4, rel=1e-4)  # 1 / (nF + 1)
    found = answer(
        *("solve", "--circle=a=-pi:pi", "--box", "b=0:1", "--fisher", "1"),
        *("--tol", "0.1"),
    )
    assert found["names"] == ["a", "b"]


def test_risk_of_a_sample_proportion_is_a_quarter_over_n(answer):
    coin = ("--box", "0:1", "--model", "bernoulli(x)")
    assert answer("risk", *coin, "-n", "10")["value"] == pytest.approx(1 / 40, 1e-3)
    best = answer("risk", *coin, "-n", "4", "--estimator", "minimax")
    assert best["value"] == pytest.approx(1 / 36, rel=1e-2)  # 1 / (4 (1 + √n)²)
    found = answer(
        *("sweep", *coin, "-n", "4"),
        *("--method", "maximum-likelihood", "--method", "minimax"),
    )
    assert found["maximum-likelihood rmse"] == pytest.approx([1 / 4], rel=1e-3)
    assert found["minimax rmse"] == pytest.approx([1 / 6], rel=1e-3)


def test_the_risk_of_an_estimator_from_the_users_file(answer):
    Path("mine.py").write_text("def shrunk(wins):\n    return (wins + 1) / 6\n")
    coin = ("--box", "0:1", "--model", "bernoulli(x)", "-n", "4")
    found = answer("risk", *coin, "--estimator", "mine.py:shrunk")
    assert found["value"] == pytest.approx(1 / 36)  # Hodges and Lehmann's constant risk


def test_copies_of_a_model_add_their_information(answer):
    model = "normal(x) + copies * (normal(x) + normal(x, sigma=0.5))"
    found = answer("sweep", "--box", "-1:1", "--model", model, "--vary", "copies=1,3")
    assert found["bound"] == pytest.approx(1 / (np.array([6, 16]) + np.pi**2), rel=1e-4)


def test_ctrl_c_prints_the_best_bound_so_far(run, monkeypatch):
    solve = fp.solve

    def interrupted(problem):
        solve(problem)
        raise KeyboardInterrupt

    monkeypatch.setattr(fp, "tighten", interrupted)
    out, _ = run("tighten", *LINE, "--json", status=130)
    assert json.loads(out)["bound"] == pytest.approx(NORMAL_MEAN, rel=1e-4)
    assert "0.0919" in run("tighten", *LINE, status=130)[0]


def test_a_warning_gives_its_remedy_as_a_command(capfd):
    with progress.working():
        warnings.warn("Use fp.minimax.", stacklevel=1)
    assert capfd.readouterr().err == "Warning: Use femprior minimax.\n"
