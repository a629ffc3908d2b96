"""`compare`, against closed forms and computed values."""

import csv
import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import femprior as fp
from femprior.models import normal


def on(low, high, model, **options):
    return fp.Problem(fp.interval(low, high), model=model, **options)


def test_compare_sees_the_threshold_effect_in_the_computed_frequency_example():
    tone = normal(
        lambda f: np.sqrt(0.1) * np.exp(2j * np.pi * f * np.arange(32)[:, None] / 1000)
    )
    comparison = fp.compare(on(-250, 250, tone), 1)
    assert comparison.best == "overlap"
    assert np.sqrt(comparison.bound) == pytest.approx(59.8232, abs=5e-5)
    assert comparison["ziv_zakai"].rmse == pytest.approx(40.37, abs=0.005)
    assert np.sqrt(comparison.risk) == pytest.approx(102.8, rel=0.01)
    assert comparison["weiss_weinstein"].rmse > 28.95
    assert comparison["expected_cramer_rao"].rmse == pytest.approx(3.49, abs=0.005)
    assert "expected_cramer_rao" not in comparison.bounds
    assert comparison.rows[0].kind == "estimate"
    rmse, sign, error = str(comparison).splitlines()[2].split()[1:4]
    spread = comparison["bayes_risk"].standard_error / comparison.risk
    assert sign == "±"
    assert float(error) / float(rmse) == pytest.approx(spread / 2, rel=0.06)
    assert f"{59.8232 / float(rmse):.1%}" in str(comparison)
    assert "boundary" in comparison.skipped["van_trees"]


def test_compare_tabulates_saves_and_draws_the_normal_closed_form(tmp_path):
    comparison = fp.compare(on(-9, 9, normal(lambda a: a), names=["$a"]), stats.norm())
    assert comparison.risk == pytest.approx(0.5)
    assert len(comparison.bounds) == 10
    assert all(0.24 < bound <= 0.5 for bound in comparison.bounds.values())
    columns = json.loads(json.dumps(comparison.to_dict()))
    assert columns["kind"][-1] == "not a bound"
    assert {len(each) for each in columns.values() if isinstance(each, list)} == {12}
    assert not any(isinstance(each, dict) for each in columns.values())
    comparison.save(tmp_path / "all.csv")
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text().splitlines()))
    assert [row["method"] for row in rows] == columns["method"]
    printed = [line.split()[0].strip(",") for line in str(comparison).splitlines()[2:]]
    assert sorted(printed) == sorted({name.split(",")[0] for name in columns["method"]})
    ax = comparison.plot(Figure().subplots())
    assert len(ax.patches) == 7
    assert ax.get_xlabel().endswith(r"\$a")


def test_compare_says_that_the_likelihood_bounds_need_a_model():
    comparison = fp.compare(fp.Problem(fp.interval(0, 1), 1), "sin(pi*x)^2")
    assert comparison["van_trees"].bound == pytest.approx(1 / (1 + 4 * np.pi**2))
    assert comparison.risk is None
    assert "needs a model" in comparison.skipped["ziv_zakai"]


def test_a_name_stays_text_in_a_notebook_and_in_a_data_frame():
    problem = fp.Problem(fp.interval(-1, 1), lambda x: 1 + 0 * x, names=["<b>"])
    comparison = fp.compare(problem, 1)
    assert "<b>Bayes risk of &lt;b&gt;" in comparison._repr_html_()
    frame = pytest.importorskip("pandas").DataFrame(comparison.to_dict())
    row = frame.set_index("method").loc["gill_levit"]
    assert row["mse"] == pytest.approx(1 - np.tanh(1))
    assert row["target"] == "<b>"


def test_the_point_masses_of_minimax_get_the_methods_that_take_them():
    """On a short interval, half the mass lies at each end: |Δβ|² A² / 4 = 1 / e."""
    problem = on(-1, 1, normal("x"))
    comparison = fp.compare(problem, fp.minimax(problem))
    assert comparison.bounds == {"overlap": pytest.approx(np.exp(-1), rel=1e-3)}
    assert comparison.risk == pytest.approx(0.449600, rel=1e-4)


def test_an_angle_is_named_as_its_chord():
    comparison = fp.compare(fp.Problem(fp.circle(0, 1), 1), 1)
    assert str(comparison).startswith("Bayes risk of x (chord),")
    assert comparison.to_dict()["target"] == "x (chord)"
