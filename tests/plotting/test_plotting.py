"""Pictures show the closed forms of made_results.py, in the right place."""

import re
from dataclasses import replace

import matplotlib
import meshio
import numpy as np
import pytest
from made_results import (
    KINDS,
    bubble,
    interpolant,
    on_cube,
    on_curve,
    on_disc,
    on_points,
    result_of,
)
from matplotlib import pyplot
from matplotlib.figure import Figure

import femprior as fp
from femprior.result import MeshPrior, PointMasses


def plot(result):
    """The axes of the result's picture, drawn without pyplot."""
    figure = Figure(layout="constrained", figsize=(12, 7), dpi=30)
    ax = figure.add_subplot()
    assert result.plot(ax) is ax
    return figure.axes


def pixels(ax):
    """The coordinates and values of the pixels inside the domain."""
    values, (left, right, low, high) = (
        ax.images[0].get_array(),
        ax.images[0].get_extent(),
    )
    row, column = np.nonzero(~np.ma.getmaskarray(values))
    x, y = (column + 0.5) / values.shape[1], (row + 0.5) / values.shape[0]
    return left + (right - left) * x, low + (high - low) * y, values.compressed()


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind not in ("cube", "curve in 3")]
)
def test_a_loaded_result_draws_with_labels_and_leaves_matplotlib_as_it_was(
    kind, tmp_path
):
    KINDS[kind]().save(tmp_path / "a.npz")
    settings, figures = matplotlib.rcParams.copy(), pyplot.get_fignums()
    ax = plot(fp.load(tmp_path / "a.npz"))[0]
    ax.figure.draw_without_rendering()
    assert ax.has_data() and ax.get_xlabel() and ax.get_ylabel()
    assert matplotlib.rcParams.copy() == settings and pyplot.get_fignums() == figures


def test_line_shows_the_prior_the_potential_and_the_energy():
    ax, twin = plot(on_cube(1))
    (x, prior), potential, energy = (
        ax.lines[0].get_data(),
        *(line.get_ydata() for line in twin.lines),
    )
    assert prior == pytest.approx(bubble(x) ** 2) and potential == pytest.approx(
        1 + x**2
    )
    assert list(energy) == [3, 3] and twin.get_ylim()[0] < 1 < 3 < twin.get_ylim()[1]


def test_map_puts_each_value_in_its_place():
    psi = interpolant(fp.box((0, 2), (5, 6)), lambda x, y: x * (y - 5) ** 2)
    x, y, values = pixels(plot(result_of(MeshPrior(psi), 2))[0])
    assert np.abs(values - (x * (y - 5) ** 2) ** 2).max() < 1e-12


def test_disc_has_a_round_outline_and_an_even_boundary_mass_and_its_bias():
    prior, bias = plot(on_disc())
    outline, rim = prior.collections
    assert np.linalg.norm(outline.get_segments(), axis=2) == pytest.approx(1)
    assert np.ptp(rim.get_linewidths()) < 0.05 * max(rim.get_linewidths())
    x, y, values = pixels(bias)
    assert (
        np.abs(values - np.hypot(x, y) / 2).max() < 1e-12 and np.hypot(x, y).max() <= 1
    )


def test_slices_of_a_ball_pass_through_the_peak_and_are_circles():
    peak = np.array([0.3, -0.2, 0.5])
    psi = interpolant(
        fp.ball((0, 0, 0), 1),
        lambda *theta: 4 - ((np.transpose(theta) - peak) ** 2).sum(axis=1),
        2,
        0,
    )
    axs = plot(result_of(MeshPrior(psi, mode=peak), 3))
    assert [ax.get_title() for ax in axs] == ["z = 0.5", "y = −0.2", "x = 0.3"]
    for ax, height in zip(axs, peak[::-1], strict=True):
        radii = np.linalg.norm(ax.collections[0].get_segments(), axis=2)
        assert radii == pytest.approx(np.sqrt(1 - height**2), rel=2e-3)


@pytest.mark.parametrize("p", [1, 2])
def test_a_narrow_prior_gets_a_zoom_a_few_deviations_wide(p):
    centre, sigma = [0.637] * p, 1e-5

    def gaussian(*theta):
        return np.exp(-sum((x - 0.637) ** 2 for x in theta) / (4 * sigma**2))

    psi = interpolant(fp.box(*[(-1, 1)] * p), gaussian, 4, 17, toward=centre)
    zoom = plot(result_of(MeshPrior(psi), p))[1]
    low, high = (np.array(zoom.get_xlim()) - 0.637) / sigma
    assert -6 < low < -3 and 3 < high < 6
    assert zoom.get_xlabel() == "(x − 0.637) / $10^{-5}$"


def test_masses_stand_at_their_points_under_the_risk():
    ax, twin = plot(on_points())
    assert ax.lines[0].get_xydata().tolist() == [[-2, 0.3], [0, 0.4], [2, 0.3]]
    x, risk = twin.lines[0].get_data()
    assert risk == pytest.approx(1 / 3 - x**2 / 50)


def test_names_are_never_typeset_and_free_axes_take_panels():
    figure = Figure(dpi=30)
    result = on_cube(
        1, names=(r"$\broken{$",), profiles={"bias": lambda theta: -theta[0]}
    )
    result.plot(figure.add_axes((0.5, 0.5, 0.4, 0.4)))
    figure.draw_without_rendering()  # mathtext would raise
    assert len(figure.axes) == 2 and all(
        ax.get_position().x0 >= 0.5 for ax in figure.axes
    )


def test_the_bias_along_a_curve_without_a_mesh_comes_back_from_a_file(tmp_path):
    replace(on_curve(5), profiles={"bias": lambda theta: theta[2] - theta[0]}).save(
        tmp_path / "a.npz"
    )
    (ax,) = (
        ax for ax in plot(fp.load(tmp_path / "a.npz")) if ax.get_ylabel() == "bias"
    )
    s, bias = ax.lines[0].get_data()
    assert bias == pytest.approx(0.3 - s)


@pytest.mark.parametrize("domain", [fp.ball((0, 0), 1), fp.box((-1, 1), (-1, 1))])
def test_the_best_prior_peaks_at_the_centre_of_symmetry_and_not_in_a_sliver(domain):
    assert fp.tighten(fp.Problem(domain, 1, n=10), tol=0.02).mode == pytest.approx(
        [0, 0], abs=0.1
    )


def test_links_join_the_masses_whose_data_overlap():
    points = np.array([[0.1, 0.9, 0.5], [0.2, 0.3, 0.8]])
    overlaps = np.array([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]])
    masses = PointMasses(points, np.array([0.5, 0.25, 0.25]), None, overlaps)
    discs, links = plot(result_of(masses, 2))[0].collections
    assert discs.get_offsets().tolist() == points.T.tolist()
    assert discs.get_sizes() / discs.get_sizes()[0] == pytest.approx([1, 0.5, 0.5])
    assert np.array(links.get_segments()).tolist() == [[[0.1, 0.2], [0.9, 0.3]]]
    assert links.get_array().tolist() == [0.9]


def test_among_many_parameters_the_target_is_drawn_against_its_closest_nuisance():
    points = np.random.default_rng(0).normal(size=(20, 50))
    points[13] = 5 - points[7] ** 2
    names = tuple(f"a{i}" for i in range(20))
    result = result_of(PointMasses(points, np.full(50, 0.02)), 1)
    ax = plot(replace(result, names=names, targets=("2 * a7",)))[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a7", "a13")


@pytest.mark.parametrize("p", [1, 2, 3, 5])
def test_confused_points_survive_every_kind_of_file(p, tmp_path):
    model = fp.models.normal(lambda *theta: [theta[0] ** 2, *theta[1:]])
    names = list("abcde"[:p])
    domain = fp.box(*[(-1, 1)] * p)
    result = fp.minimax(fp.Problem(domain, model=model, n=1e6, target="a", names=names))
    result.save(tmp_path / "a.npz")
    loaded = fp.load(tmp_path / "a.npz")
    loaded.save(tmp_path / "a.csv")
    loaded.save(tmp_path / "a.vtu")
    table = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1)
    assert np.array_equal(table[:, :p].T, result.prior.points)
    assert meshio.read(tmp_path / "a.vtu").point_data["weight"].sum() == pytest.approx(
        1
    )
    ax = plot(loaded)[0]
    ax.figure.draw_without_rendering()
    link = ax.collections[1].get_segments()[-1]  # the sign of a cannot be known
    assert sorted(link[[0, -1], 0]) == pytest.approx([-1, 1], abs=1e-3)


def test_with_mass_on_the_boundary_the_peak_is_in_scale_and_the_bias_only_near_it():
    def gaussian(x, y):
        return np.exp(-(x**2 + y**2) / (4 * 0.08**2)) / (0.08 * np.sqrt(2 * np.pi))

    psi = interpolant(fp.box((-1, 1), (-1, 1)), gaussian, 4, 4)
    rim = PointMasses(np.array([[1.0], [0.0]]), np.array([0.01]))
    prior = MeshPrior(psi, boundary=rim, layer=np.arange(psi.mesh.size) == 0)
    density, bias = plot(result_of(prior, 2, profiles={"bias": lambda t: t[0]}))
    assert density.images[0].get_clim()[1] == pytest.approx(gaussian(0, 0) ** 2, 0.01)
    x, y, _ = pixels(bias)
    assert 0.2 < np.hypot(x, y).max() < 0.35


def test_two_equally_hard_places_are_both_named_and_marked():
    def wells(x, y):
        return np.exp(-100 * ((abs(x) - 0.5) ** 2 + y**2))

    psi = interpolant(fp.box((-1, 1), (-1, 1)), wells, 4, 4)
    result = result_of(MeshPrior(psi), 2, ties=np.array([[0.0], [0.75]]))
    named = np.array(re.findall(r"at x=(\S+), y=(\S+)", repr(result)), float)
    assert sorted(named.round(2).tolist()) == [[-0.5, 0], [0, 0.75], [0.5, 0]]
    marked = sorted(plot(result)[0].lines[0].get_xydata().round(2).tolist())
    assert marked == [[-0.5, 0], [0, 0.75], [0.5, 0]]


def test_a_picture_evaluates_the_potential_at_few_points():
    counts = []

    def potential(theta):
        counts.append(theta.shape[1])
        return 1 + theta[0] ** 2

    ax = plot(replace(on_curve(3), profiles={"potential": potential}))[0]
    x, _, values = pixels(ax)
    assert sum(counts) < 12_000 and values == pytest.approx(1 + x**2, abs=0.04)


def test_on_a_circle_a_zoom_and_a_link_pass_through_the_cut():
    circle = fp.circle(0, 2 * np.pi)
    zoom = plot(fp.solve(fp.Problem(circle, "2 - cos(x)", n=1e10)))[1]
    low, high = (np.array(zoom.get_xlim()) + 1) % (2 * np.pi) - 1
    assert -0.03 < low < -0.01 and 0.01 < high < 0.03  # σ = (2n)^(-1/4)
    masses = PointMasses(np.array([[0.1, 6]]), np.ones(2), circle.mesh, np.ones((2, 2)))
    links = plot(result_of(masses, 1))[0].collections[1].get_segments()
    ends = [[0.1, 6 - 2 * np.pi], [6, 0.1 + 2 * np.pi]]
    assert np.array(links)[:, [0, -1], 0] == pytest.approx(np.array(ends))
