"""Sweeps over designs and methods, against closed forms."""

import csv
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure

import femprior as fp

LINE = fp.interval(-1, 1)
COIN = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"))


def design(gain):
    """The bound of `solve` is 1 / (gain² + π²)."""
    return fp.Problem(LINE, gain**2 / (gain != 0))


def tosses(count):
    """The Bayes risk of a uniform prior is 1 / (6 (count + 2))."""
    return COIN.replace(n=count)


@pytest.fixture(scope="module")
def both():
    methods = {
        "risk": partial(fp.bounds.bayes_risk, prior=1),
        "<low>": lambda problem: fp.solve(problem.replace(fisher=4)),
        "_high": lambda problem: fp.solve(design(1).replace(n=9 * problem.n)),
    }
    return fp.sweep(tosses, [4, 1, 100], method=methods)


def test_a_design_follows_its_closed_form_in_the_order_given():
    gains = [3, 1, 2.5]
    sweep = fp.sweep(design, iter(gains), tol=1e-8)
    assert sweep.name == "gain" and sweep.values.tolist() == gains
    assert sweep.bound == pytest.approx(1 / (np.square(gains) + np.pi**2), rel=1e-8)
    assert np.isnan(sweep.rate)


def test_a_method_that_names_the_value_gets_it():
    def proportion(problem, count):
        return fp.risk(problem, lambda wins: wins / count)

    sweep = fp.sweep(tosses, [10, 2], method={"mine": proportion, "bound": fp.solve})
    assert sweep["mine"].mse == pytest.approx([1 / 40, 1 / 8], rel=1e-3)
    over_n = fp.sweep(COIN, n=[10, 2], method=lambda p, n: proportion(p, n))
    assert over_n.mse == pytest.approx([1 / 40, 1 / 8], rel=1e-3)


def test_each_method_has_its_sweep_and_the_whole_has_the_highest_bound(both):
    n = both.values
    low = 1 / (4 * n + 4 * np.pi**2)
    high = 1 / (9 * n + np.pi**2)
    assert both["<low>"].bound == pytest.approx(low, rel=1e-3)
    assert both.bound == pytest.approx(np.maximum(low, high), rel=1e-3)
    assert both["risk"].rmse == pytest.approx((6 * (n + 2)) ** -0.5)
    assert np.isnan(both["risk"].bound).all()
    with pytest.raises(KeyError, match="<low>"):
        both["other"]


def test_the_table_fits_a_data_frame_a_file_and_a_notebook(both, tmp_path):
    table = both.to_dict()
    lengths = {len(entry) for entry in table.values() if isinstance(entry, list)}
    scalars = {type(entry) for entry in table.values()} - {list}
    assert lengths == {3} and scalars <= {str, float, bool}
    both.save(tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert [row["count"] for row in rows] == ["4", "1", "100"]
    assert float(rows[0]["risk mse"]) == pytest.approx(1 / 36)
    assert "risk bound" not in rows[0]
    html = both._repr_html_()
    assert "&lt;low&gt;" in html and "<low>" not in html and "0.166667" in html


def test_one_plot_has_the_rmse_of_every_method(both):
    ax = both.plot(Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().texts] == list(both.answers)
    n, rmse = ax.lines[0].get_data()
    assert list(n) == [1, 4, 100] and rmse == pytest.approx((6 * (n + 2)) ** -0.5)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("count", "RMSE of x")
    # A sweep over n would be drawn squared, but follows the scale that is there.
    fp.sweep(design(1), n=[1]).plot(ax)
    assert ax.lines[3].get_ydata() == pytest.approx([(1 + np.pi**2) ** -0.5], rel=1e-3)


def test_values_may_be_any_objects():
    layouts = [np.array([1, 2]), np.array([3, 4, 0])]
    sweep = fp.sweep(lambda rate: design(np.linalg.norm(rate)), layouts)
    assert sweep.values[1] is layouts[1]
    assert sweep.to_dict()["value"] == ["[1 2]", "[3 4 0]"]  # "rate" is taken
    ax = sweep.plot(Figure().subplots())
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["[1 2]", "[3 4 0]"]


@pytest.mark.parametrize("threads", [False, True])
def test_a_failure_names_its_place_and_keeps_the_other_values(threads):
    def method(problem):
        return fp.solve(problem) if problem.fisher(0) != 9 else None

    with ThreadPoolExecutor(2) as pool, pytest.raises(fp.InputError) as caught:
        fp.sweep(
            design, [1, 0, 3, 2], method=method, executor=pool if threads else None
        )
    error = caught.value
    assert "At gain = 0" in str(error) and "ZeroDivisionError" in str(error)
    assert isinstance(error.__cause__, ZeroDivisionError)
    assert error.sweep.values.tolist() == [1, 2]
    assert error.sweep.bound == pytest.approx(1 / (np.pi**2 + np.array([1, 4])), 1e-3)


def test_ctrl_c_keeps_the_finished_values():
    def method(problem):
        if problem.n > 5:
            raise KeyboardInterrupt
        return fp.solve(problem)

    with pytest.raises(KeyboardInterrupt) as caught:
        fp.sweep(design(1), n=[9, 2, 1], method=method)
    assert caught.value.sweep.n.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fp.sweep(design), "empty"),
        (lambda: fp.sweep(design, [1], n=5), "in the problem"),
        (lambda: fp.sweep(design, [1], method={}), "Give a function"),
        (lambda: fp.sweep(design, [1], method=fp.bounds.ziv_zakai), "prior"),
        (lambda: fp.sweep(design, [1], method=lambda p: 0.1), "whole answer"),
        (lambda: fp.sweep(lambda a: a, [1]), "a = 1.*fp.Problem"),
        (
            lambda: fp.sample_size(
                COIN, rmse=0.1, method=fp.bounds.bayes_risk, prior=1
            ),
            "not a bound",
        ),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(fp.InputError, match=cause):
        call()


def test_sample_size_and_sweep_take_a_bound_for_a_prior():
    """Far inside a wide range, the Ziv-Zakai bound of a normal mean is about 1/n."""
    problem = fp.Problem(fp.interval(-50, 50), model=fp.models.normal("x"))
    method = partial(fp.bounds.ziv_zakai, prior=1)
    assert 99 < fp.sample_size(problem, rmse=0.1, method=method) <= 100
    sweep = fp.sweep(problem, n=[100, 1e4], method=method)
    assert sweep.rate == pytest.approx(-1, abs=1e-3)


def test_each_design_is_solved_before_the_next_one_changes_the_simulator():
    simulator = {}

    def make(gain):
        simulator["gain"] = gain
        return fp.Problem(LINE, lambda x: simulator["gain"] + 0 * x)

    expected = 1 / (np.array([1, 50]) + np.pi**2)
    assert fp.sweep(make, [1, 50]).bound == pytest.approx(expected, rel=1e-4)
