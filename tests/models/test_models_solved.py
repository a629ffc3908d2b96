"""Models and singular information through `solve`, against known values."""

import warnings

import numpy as np
import pytest
from scipy import stats

import femprior as fp
from femprior.models import density, normal

TWO_SOURCES = "(exp(-(data - x/2)^2 / 2) + exp(-(data + x/2)^2 / 2)) / sqrt(8*pi)"


@pytest.mark.parametrize(
    ("n", "energy"), [(100, 15.669499634), (1e4, 204.98661878), (1e6, 2113.8603581)]
)
def test_direct_imaging_reaches_its_computed_energy_from_above(n, energy):
    problem = fp.Problem(
        fp.interval(0, 4), model=density(TWO_SOURCES, (-np.inf, np.inf)), n=n
    )
    assert 1 - 1e-4 <= fp.solve(problem).bound * energy <= 1 + 1e-10


def test_student_t_has_the_bound_of_its_constant_information():
    """Oracle: F = (ν + 1)/(ν + 3), and the cosine-squared prior."""
    model = density(lambda y, x: stats.t.pdf(y, 3, x), (-np.inf, np.inf))
    bound = fp.solve(fp.Problem(fp.interval(-5, 5), model=model, n=20)).bound
    assert 1 - 1e-4 < bound * (20 * 2 / 3 + (np.pi / 5) ** 2) < 1 + 1e-9


@pytest.mark.parametrize(
    ("mean", "ends"), [("tanh(x)", (-20, 20)), ("clip(x, -1, 1)", (-2, 2.3))]
)
def test_a_density_that_saturates_has_the_bound_of_the_normal_model(mean, ends):
    bell = density(f"exp(-(data - {mean})^2/2)/sqrt(2*pi)", (-np.inf, np.inf))
    found, known = (
        fp.solve(fp.Problem(fp.interval(*ends), model=model)).bound
        for model in (bell, normal(mean))
    )
    assert found == pytest.approx(known, rel=1e-4)


def test_an_overflow_is_named_with_a_remedy_that_gives_the_rician_information():
    def rician(factors):
        model = density(f"data * {factors}", (0, np.inf))
        return fp.Problem(fp.interval(0, 30), model=model)

    with pytest.raises(fp.InputError, match=r"overflows.*i0e"):
        rician("exp(-(data^2 + x^2)/2) * i0(data*x)")
    scaled = rician("exp(-(data - x)^2/2) * i0e(data*x)")
    assert scaled.fisher(1) == pytest.approx(0.5214469207, rel=1e-9)


def test_an_eigenvalue_that_is_lost_to_rounding_is_refused():
    model = fp.models.quantum("diag(cos(x)^2, 1 - cos(x)^2)")
    with pytest.raises(fp.InputError, match="rounding hides"):
        fp.solve(fp.Problem(fp.interval(0, 2e-8), model=model, n=1e17))


def test_a_nuisance_without_information_leaves_the_closed_form_and_no_warning():
    with warnings.catch_warnings(action="error"):
        result = fp.solve(
            fp.Problem(fp.box((-1, 1), (0, 3)), [[4, 0], [0, 0]], target="x", n=5)
        )
    assert 1 - 1e-4 <= result.bound * (20 + np.pi**2) <= 1 + 1e-12


def test_ranging_with_nodes_on_the_anchors_gives_the_closed_form_of_a_constant_trace():
    ranges = normal("[hypot(x, y), hypot(x - 1, y - 1), hypot(x - 2, y)]", 0.1)
    problem = fp.Problem(
        fp.box((0, 2), (0, 2)), model=ranges, target="all", direction="gradient"
    )
    assert (problem.domain.mesh.vertices == 1).all(axis=0).any()
    assert np.trace(problem.fisher([0.3, 1, 1], [0.4, 1 + 1e-9, 1])) == pytest.approx(
        300, rel=1e-8
    )
    assert 1 - 1e-4 <= fp.solve(problem).bound * (300 + 2 * np.pi**2) / 4 <= 1 + 1e-9


def test_solve_refuses_the_shifted_exponential_whose_edge_moves():
    model = density("where(data > x, exp(x - data), 0)", (-np.inf, np.inf))
    with pytest.raises(fp.InputError, match="not regular"):
        fp.solve(fp.Problem(fp.interval(0, 1), model=model, n=100))


def test_an_edge_that_moves_in_a_tiny_part_of_the_range_is_refused():
    """Oracle: exp(e − y) on y > e is not regular wherever its edge e moves."""

    def pdf(y, x):
        edge = np.clip(x, 0.4, 0.4001)
        return np.where(y > edge, np.exp(np.minimum(edge - y, 0)), 0)

    with pytest.raises(fp.InputError, match="not regular"):
        fp.solve(
            fp.Problem(
                fp.interval(0, 1), model=fp.models.density(pdf, (-np.inf, np.inf))
            )
        )


@pytest.mark.parametrize("centre", [0.137, 0.5])
def test_a_narrow_faint_bump_in_a_model_is_counted_as_in_its_information(centre):
    """Oracle: the same problem, given by the information in closed form."""
    z = f"((x - {centre})/3e-4)"
    model = fp.models.normal(f"x + 0.01*exp(-{z}^2)")
    bumpy = fp.solve(fp.Problem(fp.interval(0, 1), model=model, n=30), tol=1e-6).bound
    given = fp.Problem(fp.interval(0, 1), f"(1 - 0.02/3e-4*{z}*exp(-{z}^2))^2", n=30)
    assert bumpy == pytest.approx(fp.solve(given, tol=1e-6).bound, rel=2e-6)
    assert bumpy < 0.99 / (30 + 4 * np.pi**2)


@pytest.mark.parametrize("periods", [2048, 2304])
def test_a_wave_with_whole_periods_between_even_samples_is_counted(periods):
    """Oracle: F = (1 + a·cos)² averages to 1 + a²/2, as the prior cannot follow it."""
    wave = fp.models.normal(lambda x: x + 1e-5 * np.sin(2 * np.pi * periods * x))
    mean = 1 + (2e-5 * np.pi * periods) ** 2 / 2
    bound = fp.bounds.van_trees(
        fp.Problem(fp.interval(0, 1), model=wave, n=100), "sin(pi*x)^2", tol=1e-4
    ).bound
    assert 1 - 1e-4 < bound * (100 * mean + 4 * np.pi**2) <= 1


@pytest.mark.parametrize(
    ("model", "n"),
    [
        (lambda f: normal(f, lambda x: 1e9 + 1e-9 * x), 1e18),
        (lambda f: normal(lambda x: [1e15 + 0 * x, f(x)]), 1),
        (lambda f: fp.models.quantum(lambda x: [1 + 0 * x, 5e-17 * f(x)]), 1e32),
        (lambda f: fp.models.bernoulli(lambda x: 1e-17 * (1 + f(x)) ** 2 / 4), 1e17),
        (
            lambda f: fp.models.poisson(
                lambda x: [1e12 + 0 * x, 1e-4 * (1 + f(x)) ** 2 / 4]
            ),
            1e4,
        ),
    ],
)
def test_a_narrow_feature_counts_in_an_entry_that_is_far_smaller_than_another(model, n):
    """Oracle: nF = f'², so van Trees gives 1/(<f'²> + 40), by the trapezoid rule."""

    def f(x):
        return x + 0.1 * np.maximum(1 - ((x - 0.4441) / 6e-4) ** 2, 0) ** 4

    x = np.linspace(0.443, 0.445, 20_001)
    extra = np.trapezoid((np.gradient(f(x), x) ** 2 - 1) * 30 * (x * (1 - x)) ** 2, x)
    problem = fp.Problem(fp.interval(0, 1), model=model(f), n=n)
    found = fp.bounds.van_trees(problem, "(x*(1 - x))^2", tol=1e-4).bound
    assert found * (41 + extra) == pytest.approx(1, abs=2e-4)


@pytest.mark.parametrize(
    ("mean", "low"),
    [("1/(x - 11)", 10), (lambda x: x + (abs(x - 0.6426) < 2e-4), 0)],
    ids=["pole", "boxcar"],
)
def test_a_pole_on_a_node_or_a_narrow_boxcar_does_not_pass_for_a_polynomial(mean, low):
    """Oracle: both jump."""
    with pytest.raises(fp.InputError, match="not regular"):
        fp.Problem(fp.interval(low, low + 2), model=normal(mean)).require_regular()


def test_a_large_entry_of_the_mean_does_not_blur_a_correlated_one():
    """Oracle: F = (C⁻¹)₂₂ = 4/3."""
    model = normal(lambda x: [1e15 + 0 * x, x], covariance=[[1, 0.5], [0.5, 1]])
    found = fp.Problem(fp.interval(0, 1), model=model).fisher(np.linspace(0, 1, 100))
    assert found == pytest.approx(4 / 3, rel=1e-8)


@pytest.mark.parametrize("mean", ["1e17 + x", "[x, 4.29e14 + x]"])
def test_a_mean_whose_slope_is_lost_in_an_offset_is_refused(mean):
    """Oracle: floats of that size lie 0.002 or more apart, so a slope can read as 0."""
    with pytest.raises(fp.InputError, match="Subtract that offset"):
        fp.solve(fp.Problem(fp.interval(0, 1), model=fp.models.normal(mean), n=1e4))


@pytest.mark.parametrize("mean", ["1e13 + x", lambda x: 1e13 + x])
def test_an_offset_whose_rounding_goes_unnoticed_gives_the_bound_without_it(mean):
    """Oracle: the cosine-squared prior. Floats lie 0.2 standard errors apart."""
    bound = fp.solve(
        fp.Problem(fp.interval(0, 1), model=fp.models.normal(mean), n=1e4)
    ).bound
    assert bound * (1e4 + 4 * np.pi**2) == pytest.approx(1, rel=1e-3)


def test_a_large_constant_entry_of_the_mean_does_no_harm():
    """Oracle: the cosine-squared prior."""
    problem = fp.Problem(fp.interval(0, 1), model=fp.models.normal("[x, 1e9]"), n=100)
    assert 1 - 1e-4 < fp.solve(problem).bound * (100 + 4 * np.pi**2) <= 1


@pytest.mark.parametrize(
    "model",
    [
        fp.models.bernoulli("(x - 0.3137)^2 - 2e-6"),
        fp.models.poisson("[(x - 0.3137)^2 - 2e-6, 1 + x]"),
        fp.models.quantum("diag((x - 0.3137)^2 - 2e-6, 1 + 2e-6 - (x - 0.3137)^2)"),
    ],
)
def test_a_polynomial_model_that_is_negative_between_the_samples_is_refused(model):
    """Oracle: the weight is negative within 0.0014 of x = 0.3137."""
    with pytest.raises(fp.InputError, match=r"x=0\.31"):
        fp.solve(fp.Problem(fp.interval(0, 1), model=model))


@pytest.mark.parametrize(
    "pdf",
    [
        "exp(-data^2/2) * (1 + 0.8 * sign(x - 0.5371) * sin(12 * data))",
        "0.9 * exp(-data^2/2) + 0.1 * exp(-(data - 30 - 3 * sign(x - 0.5371))^2/2)",
    ],
)
def test_a_jump_in_fine_fringes_or_in_a_distant_component_is_refused(pdf):
    model = density(f"({pdf}) / sqrt(2*pi)", (-np.inf, np.inf))
    with pytest.raises(fp.InputError, match=r"jumps at x=0\.5371"):
        fp.solve(fp.Problem(fp.interval(0, 1), model=model))


@pytest.mark.parametrize(
    ("pdf", "mass"),
    [
        ("1 + (data - x) / 1e-7 * exp(-((data - x) / 1e-7)^2)", 1e-7),
        (lambda y, x: 1 + (y - x) / 5e-4 * np.exp(-(((y - x) / 5e-4) ** 2)), 5e-4),
    ],
)
def test_a_narrow_line_without_net_mass_is_refused_once_data_would_show_it(pdf, mass):
    """Oracle: ∫ |t| exp(−t²) dt = 1, so a line displaces as much mass as it is wide."""
    problem = fp.Problem(fp.interval(0.3, 0.7), model=density(pdf, (0, 1)))
    problem.model.require_accounted(1e-5 / mass)
    with pytest.raises(fp.InputError, match="narrow feature"):
        fp.bounds.overlap(problem.replace(n=1 / mass), 1)


def test_an_eigenvalue_whose_change_is_lost_beside_that_of_the_others_is_refused():
    """Oracle: counting the third level estimates x with a variance below 2e-4."""
    model = fp.models.quantum("diag((1 + y)/3, (2 - y)/3, 1e-20 * (1 + x))")
    problem = fp.Problem(fp.box((0, 1), (0, 1)), model=model, n=1e24, target="x")
    with pytest.raises(fp.InputError, match="rounding hides"):
        fp.solve(problem)


def test_diffraction_at_a_slit_is_just_below_the_bound_of_its_constant_information():
    """Oracle: F = 4π²/3, and the cosine-squared prior."""
    model = density("sinc(data - x)^2", (-np.inf, np.inf))
    bound = fp.solve(fp.Problem(fp.interval(-1, 1), model=model, n=50)).bound
    assert 0.98 < bound * np.pi**2 * (50 * 4 / 3 + 1) < 1
