"""The interface of a result, against the closed forms in made_results.py."""

from decimal import Decimal

import cloudpickle
import numpy as np
import pytest
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st
from made_results import bubble, interpolant, on_cube, on_curve, on_points, result_of

import femprior as fp
from femprior.result import MeshPrior
from femprior.rounding import rounded_down, rounded_up


def test_prior_broadcasts_and_is_the_closed_form_inside_and_zero_outside():
    result = on_cube(2)
    x, y = np.linspace(-1.5, 1.5, 7)[:, None], np.array([-0.3, 0.0, 0.9])
    assert result.prior(x, y) == pytest.approx(
        bubble(*np.broadcast_arrays(x, y)) ** 2 * (abs(x) <= 1), abs=1e-14
    )
    assert isinstance(result.prior(0, 0), float)
    assert result.prior([], []).shape == (0,)
    np.testing.assert_array_equal(
        result.prior([np.inf, np.nan, 1e300], 0), [0, np.nan, 0]
    )


@pytest.mark.parametrize(
    "arguments", [(0,), ([0, 0],), ([0, 1], [0, 1, 2]), (1j, 0), ("a", 0), (None, 0)]
)
def test_prior_refuses_what_is_no_point(arguments):
    with pytest.raises(fp.InputError):
        on_cube(2).prior(*arguments)


def test_invariant_prior_is_the_prior_over_the_metric_volume():
    result, x = on_cube(1), np.array([-2.0, -0.5, 0.25])
    expected = bubble(x) ** 2 / np.maximum(2 + x, 1) * (x > -1)
    assert result.invariant_prior(x) == pytest.approx(expected)
    assert result.wavefunction(x) == pytest.approx(np.sqrt(expected))


def test_modes_are_the_known_peaks():
    assert on_cube(3).mode == pytest.approx([0, 0, 0], abs=1e-6)
    assert on_curve(5).mode == pytest.approx([0, 0, 0.3, 0.3, 0.3], abs=1e-6)
    assert on_points().mode == [0]


def test_priors_without_a_density_say_so():
    assert on_cube(1).curve is None
    for result, words in ((on_curve(2), "result.curve"), (on_points(), "weights")):
        for function in (result.prior, result.wavefunction, result.invariant_prior):
            with pytest.raises(fp.InputError, match=words):
                function(*result.mode)


def test_scikit_fem_measures_the_mesh_as_the_known_area():
    def area(result):
        return skfem.Basis(result.mesh, result.mesh.elem()).dx.sum()

    assert area(on_cube(2)) == pytest.approx(4)
    disc = result_of(
        MeshPrior(interpolant(fp.ball((0, 0), 1), np.hypot, halvings=2)), 2
    )
    assert area(disc) == pytest.approx(
        np.pi, rel=2e-3
    )  # straight cells would be 3% short


def test_result_survives_cloudpickle():
    assert cloudpickle.loads(cloudpickle.dumps(on_cube(1))).invariant_prior(
        0
    ) == pytest.approx(15 / 32)


def test_repr_rounds_the_bound_down():
    text = repr(on_cube(1, bound=2 / 3, ceiling=0.7000001))
    assert (
        "0.666666\n" in text
        and "0.816496\n" in text
        and "0.700001\n" in text
        and "x=0\n" in text
    )


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-300, 1e300), st.integers(1, 12))
def test_rounding_brackets_the_value_within_its_last_digit(value, digits):
    low, high = rounded_down(value, digits), rounded_up(value, digits)
    assert float(low) <= value <= float(high)
    assert Decimal(high) - Decimal(low) <= Decimal(high) / 10 ** (digits - 1)


def test_profiles_are_called_like_the_prior_and_are_nan_outside():
    risk = on_points().profiles["risk"]
    assert risk(1.0) == pytest.approx(1 / 3 - 1 / 50) and np.isnan(risk(3))
    potential = on_cube(2).profiles["potential"]
    assert potential([0, 0.5], 0.2) == pytest.approx([1, 1.25])


def test_a_notebook_gets_a_table_in_which_names_stay_text():
    html = on_cube(1, names=("<b>",), targets=("a&b",))._repr_html_()
    assert "<table>" in html and "&lt;b&gt;=0" in html and "a&amp;b" in html
