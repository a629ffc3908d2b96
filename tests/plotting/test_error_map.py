"""Maps of the error show the closed form, inside Θ only."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from test_plotting import pixels

import femprior as fp


def panels(problem):
    ax = problem.plot(Figure(layout="constrained", figsize=(12, 4)).add_subplot())
    ax.figure.draw_without_rendering()
    return ax.figure.axes


def test_a_line_is_the_root_of_the_cramer_rao_bound():
    (ax,) = panels(fp.Problem(fp.interval(0, 2), "x^2 / 8", n=100))
    x, rmse = ax.lines[0].get_data()
    assert rmse == pytest.approx(np.sqrt(0.08) / x) and ax.get_yscale() == "log"


def test_a_map_is_right_around_a_pillar_and_blank_in_it():
    pillar = [(1, 1), (2, 1), (2, 2), (1, 2)]
    floor = fp.polygon([(0, 0), (6, 0), (6, 3), (0, 3)], [pillar])
    (ax,) = panels(fp.Problem(floor, "2 / (1 + x + 2*y)^2"))
    x, y, rmse = pixels(ax)
    assert rmse == pytest.approx(1 + x + 2 * y, abs=0.1)
    assert np.maximum(abs(x - 1.5), abs(y - 1.5)).min() == pytest.approx(0.5, abs=0.01)


def test_slices_show_the_parameters_that_matter_near_the_worst_place():
    domain = fp.box(**dict.fromkeys("abcde", (0, 1)))
    axs = panels(fp.Problem(domain, "1 / (1 + b + d + e)^2", target="a"))
    pairs = [ax.get_xlabel() + ax.get_ylabel() for ax in axs]
    assert pairs == ["bd", "be", "de"]
    b, d, rmse = pixels(axs[0])
    assert rmse - 1 - b - d == pytest.approx(0.9, abs=0.12)


def test_an_error_that_is_infinite_everywhere_is_refused():
    with pytest.raises(fp.InputError, match="infinite everywhere"):
        panels(fp.Problem(fp.interval(0, 1), 0))


@pytest.mark.parametrize(
    ("entries", "least", "most"), [(2, 9000, 11000), (9000, 99, 200)]
)
def test_the_size_of_the_model_alone_decides_how_often_it_is_evaluated(
    entries, least, most, monkeypatch
):
    times = np.linspace(0, 1, entries)[:, None]
    model = fp.models.normal(lambda x, y: x + y * times)
    problem = fp.Problem(fp.box((0, 1), (0, 1)), model=model, target="y")
    counts = []

    def cramer_rao(self, x, y):
        counts.append(len(x))
        return 1 + x

    monkeypatch.setattr(fp.Problem, "cramer_rao", cramer_rao)
    x, _, rmse = pixels(*panels(problem))
    assert least < sum(counts) < most
    assert rmse == pytest.approx(np.sqrt(1 + x), abs=0.02)
