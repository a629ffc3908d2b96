"""Sweeps and sample sizes against closed forms, also on pools and a Dask cluster."""

import csv
import logging
import multiprocessing
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import cloudpickle
import numpy as np
import pytest
from distributed import Client, LocalCluster
from matplotlib.figure import Figure

import femprior as fp

TOL = 1e-4
NORMAL_MEAN = fp.Problem(fp.interval(-1, 1), 1)  # bound 1/(n + π²)
IMAGING = fp.Problem(
    fp.interval(0, 2), lambda s: s**2 / 8
)  # bound 1/(6√(n/8)) from n ≈ 1e4
LARGE = np.geomspace(1e4, 1e9, 11)


def assert_just_below(values, exact, tol=TOL):
    ratio = np.asarray(values) / exact
    assert (ratio <= 1 + 1e-12).all() and (ratio >= 1 - tol).all()


def test_regular_sweep_meets_its_closed_form_in_the_order_given():
    n = np.array([100, 0, 1, 1e6, 100])
    sweep = fp.sweep(NORMAL_MEAN, n, tol=1e-8)
    assert (sweep.n == n).all() and sweep.converged
    assert_just_below(sweep.bound, 1 / (n + np.pi**2), 1e-8)
    assert sweep.rate == pytest.approx(-1e6 / (1e6 + np.pi**2))
    assert fp.sweep(NORMAL_MEAN, 10).rate == pytest.approx(
        -10 / (10 + np.pi**2), rel=1e-3
    )


@pytest.mark.parametrize("power", [1, 2, 4])
def test_rate_near_a_zero_of_order_m_is_two_over_m_plus_two(power):
    problem = fp.Problem(fp.interval(0, 1), f"x^{power}")
    assert fp.sweep(problem, [1e3, 1e9]).rate == pytest.approx(
        -2 / (power + 2), abs=2e-3
    )


def test_warm_starts_follow_a_narrowing_well_in_two_dimensions():
    problem = fp.Problem(
        fp.box((-1, 1), (-1, 1)), "((x - 0.3)^2 + y^2)/2", direction="gradient"
    )
    n = np.geomspace(2e4, 1e10, 25)
    assert_just_below(fp.sweep(problem, n).bound, 1 / np.sqrt(n))


def test_warm_starts_move_to_a_well_that_wins_only_at_large_n():
    problem = fp.Problem(
        fp.interval(-1, 1), "min(1 + (x + 0.5)^2, 0.5 + 2500*(x - 0.637)^2)"
    )
    n = np.geomspace(1e3, 1e8, 30)
    exact = 1 / np.minimum(n + 2 * np.sqrt(n), n / 2 + 100 * np.sqrt(n))
    far_from_the_tie = (n > 2e6) | ((n > 4e3) & (n < 1e4))
    assert_just_below(
        fp.sweep(problem, n).bound[far_from_the_tie], exact[far_from_the_tie]
    )


def test_sweep_of_tighten_meets_the_binomial_minimax_risk():
    n = np.array([4, 10, 25])
    sweep = fp.sweep(
        fp.Problem(fp.interval(0, 1), "1/(x*(1 - x))"), n, method=fp.tighten
    )
    assert_just_below(sweep.bound, 1 / (4 * (1 + np.sqrt(n)) ** 2), 1e-2)


def test_rate_of_a_method_without_terms_is_a_secant():
    sweep = fp.sweep(
        IMAGING,
        [1e6, 1e4],
        method=lambda problem: replace(fp.solve(problem), terms=None),
    )
    assert sweep.rate == pytest.approx(-0.5, abs=1e-4)


def test_missed_values_give_one_warning_and_progress_counts_all(caplog):
    def missing(problem):
        return replace(fp.solve(problem), converged=problem.n < 2)

    with (
        caplog.at_level(logging.INFO, "femprior.progress"),
        pytest.warns(fp.ConvergenceWarning) as caught,
    ):
        assert not fp.sweep(NORMAL_MEAN, [1, 2, 3], method=missing).converged
    assert [str(each.message)[:6] for each in caught] == ["2 of 3"]
    assert [record.done for record in caplog.records if record.total == 3] == [
        0,
        1,
        2,
        3,
    ]


def test_table_and_plot_hold_the_numbers(tmp_path):
    sweep = fp.sweep(IMAGING.replace(target="-x"), LARGE)
    sweep.save(tmp_path / "sweep.csv")
    rows = list(
        csv.DictReader((tmp_path / "sweep.csv").read_text("utf-8").splitlines())
    )
    assert [float(row["bound"]) for row in rows] == sweep.bound.tolist()
    assert rows[0]["targets"] == "'-x"  # no spreadsheet formula
    ax = sweep.plot(Figure().subplots(), label="$5")
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert ax.get_legend_handles_labels()[1] == [r"\$5", "rate $n^{-1/2}$"]
    assert ax.lines[1].get_ydata() == pytest.approx(
        1 / (6 * np.sqrt(ax.lines[1].get_xdata() / 8)), rel=1e-2
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fp.sweep(NORMAL_MEAN, []), "empty"),
        (lambda: fp.sweep(NORMAL_MEAN, [1, -1]), "n is -1"),
        (lambda: fp.sweep(NORMAL_MEAN, range(10**12)), "limit"),
        (lambda: fp.sweep(NORMAL_MEAN, [1], method="solve"), "fp.solve"),
        (lambda: fp.sweep(NORMAL_MEAN, [1], tolerance=1), "tolerance"),
        (lambda: fp.sweep(NORMAL_MEAN, [1], executor=4), "ProcessPoolExecutor"),
        (lambda: fp.sweep(NORMAL_MEAN, [1]).save("sweep.npz"), r"\.csv"),
        (lambda: fp.sample_size(NORMAL_MEAN, rmse=-1), "rmse"),
        (lambda: fp.sample_size(NORMAL_MEAN, rmse=np.nan), "rmse"),
        (lambda: fp.sample_size("x", rmse=1), "fp.Problem"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(fp.InputError, match=cause):
        call()


by_solve = partial(fp.sample_size, method=fp.solve)


@pytest.mark.parametrize("rmse", [0.3, 0.1, 1e-3, 1e-12])
@pytest.mark.parametrize("information", [1, 1e-20, 1e12])
def test_sample_size_of_a_normal_mean_errs_low(rmse, information):
    exact = (rmse**-2 - np.pi**2) / information
    assert_just_below(
        by_solve(NORMAL_MEAN.replace(fisher=information), rmse=rmse), exact, 10 * TOL
    )


@pytest.mark.parametrize("rmse", [0.05, 1e-3])
def test_sample_size_of_direct_imaging_errs_low(rmse):
    assert_just_below(by_solve(IMAGING, rmse=rmse), 8 / (6 * rmse**2) ** 2, 3 * TOL)


def test_sample_size_is_zero_or_infinite_where_it_must_be():
    assert by_solve(NORMAL_MEAN, rmse=0.32) == 0  # above 1/π
    assert by_solve(NORMAL_MEAN, rmse=0) == np.inf
    assert by_solve(NORMAL_MEAN.replace(fisher=0), rmse=0.3) == np.inf
    blind = NORMAL_MEAN.replace(
        fisher="x > 0"
    )  # the bound falls to (1/2π)², that of the blind half
    assert by_solve(blind, rmse=0.15) == np.inf
    assert 0 < by_solve(blind, rmse=0.17) < np.inf
    tied = fp.Problem(fp.box((-1, 1), (-1, 1)), [[1, 1], [1, 1]], target="x")
    assert by_solve(tied, rmse=0.1) == np.inf


def test_sample_size_sees_past_a_long_plateau():
    faint = NORMAL_MEAN.replace(fisher="1e-14 + (x > 0)")
    assert_just_below(by_solve(faint, rmse=0.1), (100 - 4 * np.pi**2) * 1e14, 10 * TOL)


def test_sample_size_takes_the_strongest_method_that_fits_its_options():
    """A proportion has the minimax RMSE 1/(2 + 2√n), which `tighten` attains too."""
    unit = fp.interval(0, 1)
    coin = fp.Problem(unit, model=fp.models.bernoulli("x"))
    assert fp.sample_size(coin, rmse=0.118) == 10
    information = fp.Problem(unit, "1/(x*(1 - x))")
    assert_just_below(fp.sample_size(information, rmse=0.1), 16, 2e-2)
    assert_just_below(
        fp.sample_size(NORMAL_MEAN, rmse=0.1, order=6), 100 - np.pi**2, 1e-3
    )


def test_sample_size_sees_that_no_n_tells_aliases_apart():
    line = fp.interval(-1, 1)
    assert (
        fp.sample_size(fp.Problem(line, model=fp.models.normal("x^2")), rmse=0.5)
        == np.inf
    )
    wrapped = fp.Problem(line, model=fp.models.normal("[cos(4*x), sin(4*x)]", 1e-3))
    assert fp.sample_size(wrapped, rmse=0.5) > 1e17


def test_sample_size_of_a_faint_signal_is_finite():
    """One observation of a mean in ±1 has the minimax risk 0.4496."""
    faint = fp.Problem(fp.interval(-1, 1), model=fp.models.normal("1e-12 * x"))
    assert_just_below(fp.sample_size(faint, rmse=0.4496**0.5), 1e24, 5e-3)


def test_an_unsettled_minimax_gives_no_warning():
    def unsettled(problem):
        return replace(fp.solve(problem), method="minimax", converged=False)

    with warnings.catch_warnings(action="error"):
        assert not fp.sweep(NORMAL_MEAN, [1, 2], method=unsettled).converged
        n = fp.sample_size(NORMAL_MEAN, rmse=0.1, method=unsettled)
    assert_just_below(n, 100 - np.pi**2, 1e-3)


def test_sample_size_by_minimax_is_the_last_whole_n_that_fails():
    problem = fp.Problem(fp.interval(0, 1), model=fp.models.bernoulli("x"))
    assert (
        fp.sample_size(problem, rmse=0.118, method=fp.minimax) == 10
    )  # RMSE = 1/(2 + 2√n) at n = 10.48


def limited(problem, most):
    """A bound that comes without its slope, and is refused above some n."""
    if problem.n > most:
        raise fp.InputError("n is too large")
    return replace(fp.solve(problem), method="minimax", terms=None)


def test_sample_size_comes_close_to_the_limit_of_its_method():
    with pytest.warns(fp.ConvergenceWarning, match="refused: n is too large"):
        n = fp.sample_size(NORMAL_MEAN, rmse=0.01, method=limited, most=500)
    assert 250 <= n <= 500
    with pytest.raises(fp.InputError, match="n is too large"):
        fp.sample_size(NORMAL_MEAN, rmse=0.01, method=limited, most=0)


def test_sample_size_finds_an_answer_below_a_refused_trial():
    tried = []

    def method(problem):
        tried.append(problem.n)
        return limited(problem, 1.01 * (1e4 - np.pi**2))

    n = fp.sample_size(NORMAL_MEAN, rmse=0.01, method=method)
    assert max(tried) > 1.01e4
    assert_just_below(n, 1e4 - np.pi**2, 1e-3)


@pytest.mark.parametrize("method", [None, fp.solve])
def test_sample_size_in_single_precision_goes_as_far_as_rounding_allows(method):
    """The error 1e-8 takes 1e16 observations, which would notice steps of 6e-8."""
    model = fp.models.normal(lambda x: x.astype(np.float32))
    problem = fp.Problem(fp.interval(0, 1), model=model)
    with pytest.warns(fp.ConvergenceWarning, match="refused: .*rounding"):
        n = fp.sample_size(problem, rmse=1e-8, method=method, tol=0.05)
    assert 1e13 < n < 1e16


def test_problems_and_results_survive_cloudpickle():
    model = fp.models.normal(lambda x, y: [x, x * y], "1 + y^2") + fp.models.poisson(
        fp.pointwise(max)
    )
    problem = fp.Problem(
        fp.ball((2, 5), 1),
        model=model,
        target=["x", lambda x, y: y**2],
        metric="fisher",
    )
    copy = cloudpickle.loads(cloudpickle.dumps(problem))
    assert copy.cramer_rao(2, 5) == problem.cramer_rao(2, 5)
    sweep = fp.sweep(IMAGING.replace(metric="fisher"), [1e4])
    (before,), (after,) = (
        sweep.results,
        cloudpickle.loads(cloudpickle.dumps(sweep)).results,
    )
    assert (after.bound, after.invariant_prior(0.2)) == (
        before.bound,
        before.invariant_prior(0.2),
    )


def test_process_pool_takes_lambdas():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        sweep = fp.sweep(IMAGING, LARGE, executor=pool)
        with pytest.raises(fp.InputError, match="tol"):
            fp.sweep(IMAGING, LARGE, executor=pool, tol=-1)
    assert_just_below(sweep.bound, 1 / (6 * np.sqrt(LARGE / 8)))
    assert sweep.results[0].prior(0.2) > 0


def test_thread_pool_takes_what_cannot_be_pickled():
    lock = threading.Lock()
    with ThreadPoolExecutor(3) as pool:
        sweep = fp.sweep(
            IMAGING.replace(fisher=lambda s: lock and s**2 / 8), LARGE, executor=pool
        )
    assert_just_below(sweep.bound, 1 / (6 * np.sqrt(LARGE / 8)))


def test_dask_cluster_matches_the_serial_run(tmp_path):
    designs = [
        IMAGING.replace(fisher=lambda s, gain=gain: gain * s**2, n=1e4)
        for gain in range(1, 9)
    ]
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": tmp_path,
    }
    local["scheduler_kwargs"] = {
        "dashboard_address": "127.0.0.1:0"
    }  # its status page takes any free port
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        sweep = fp.sweep(IMAGING, LARGE, executor=client.get_executor())
        results = client.gather(client.map(fp.solve, designs))
    assert sweep.bound == pytest.approx(fp.sweep(IMAGING, LARGE).bound, rel=TOL)
    assert [each.bound for each in results] == pytest.approx(
        [fp.solve(each).bound for each in designs], rel=TOL
    )
    assert_just_below(
        [each.bound for each in results], 1 / (600 * np.sqrt(np.arange(1, 9)))
    )


def test_a_sweep_agrees_with_separate_solves_and_reads_the_information_far_less():
    points = []

    def fisher(x):
        points.append(len(x))
        return 1 + x**2

    problem, counts = fp.Problem(fp.interval(-1, 1), fisher), np.geomspace(1, 10, 20)
    alone = [fp.solve(problem.replace(n=n)).bound for n in counts]
    separately, points[:] = sum(points), []
    assert fp.sweep(problem, counts).bound == pytest.approx(alone, rel=1e-4)
    assert sum(points) < separately / 8
