"""Fisher information of every model, against closed forms and reference values."""

import cloudpickle
import numpy as np
import pytest
from scipy import special, stats

import femprior as fp
from femprior.models import bernoulli, categorical, density, normal, poisson, quantum

LINE = (-np.inf, np.inf)
ALONG_X = [[[0.5, 0.5], [0.5, 0.5]], [[0.5, -0.5], [-0.5, 0.5]]]


def gauss(z):
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def fisher(model, ends, x):
    return fp.Problem(fp.interval(*ends), model=model).fisher(np.array(x, float))[0, 0]


def bloch(a, b, c):
    return [[(1 + c) / 2, (a - 1j * b) / 2], [(a + 1j * b) / 2, (1 - c) / 2]]


def phase_ket(x):
    return [2**-0.5, np.exp(1j * x) * 2**-0.5]


def repeated_eigenvalue(x):
    psi = np.exp(1j * np.arange(4)[:, None] * x) / 2
    return psi[:, None] * psi.conj() / 2 + np.eye(4)[..., None] / 8


def turned(weights, angle=0.4):
    """diag(weights) in a basis where rounding reaches every eigenvalue."""
    u = np.linalg.qr(
        np.cos(angle * np.arange(len(weights) ** 2) ** 2).reshape(len(weights), -1)
    )[0]
    return np.einsum("ak,km,bk->abm", u, np.array(weights), u)


NEAR_ZERO = [0, 1e-12, -1e-9, 1e-8, 3e-7, -5e-6, 2e-5, 1e-4, -1e-4, 7e-4, 1e-2, 0.7]
CLOSED_FORMS = {
    "normal": (
        normal(lambda x: [x**2, np.sin(x)], [2, 0.5]),
        (0, 2),
        lambda x: x**2 + 4 * np.cos(x) ** 2,
    ),
    "complex normal": (normal("exp(3j*x)", 0.5), (0, 2), lambda x: 72),
    "complex normal, unknown noise": (normal(1j, "x"), (1, 2), lambda x: 4 / x**2),
    "correlation": (
        normal(0, covariance="[[1, x], [x, 1]]"),
        (-0.9, 0.9),
        lambda x: (1 + x**2) / (1 - x**2) ** 2,
    ),
    "correlated noise": (
        normal("[x, x]", covariance=[[1, 0.5], [0.5, 1]]),
        (0, 1),
        lambda x: 4 / 3,
    ),
    "complex covariance": (
        normal("[x, 1j*x]", covariance=[[2, 1j], [-1j, 2]]),
        (0, 1),
        lambda x: 4,
    ),
    "nanometres": (
        normal("sin(x/1e-9)"),
        (-1e-9, 1e-9),
        lambda x: 1e18 * np.cos(x / 1e-9) ** 2,
    ),
    "poisson": (poisson("[x + 1, 3*x^2, 0]"), (0, 5), lambda x: 1 / (x + 1) + 12),
    "poisson over 40 decades": (
        poisson("exp(-90*x)"),
        (0, 1),
        lambda x: 8100 * np.exp(-90 * x),
    ),
    "bernoulli": (bernoulli("x"), (0, 1), lambda x: 1 / (x * (1 - x))),
    "two trials": (
        bernoulli("[x, x/2]"),
        (0, 1),
        lambda x: 1 / (x * (1 - x)) + 1 / (x * (2 - x)),
    ),
    "Hardy-Weinberg": (
        categorical("[x^2, 2*x*(1-x), (1-x)^2]"),
        (0, 1),
        lambda x: 2 / (x * (1 - x)),
    ),
    "sum": (
        sum([normal("x"), poisson("x"), quantum(phase_ket)]),
        (1, 2),
        lambda x: 2 + 1 / x,
    ),
    "ket": (quantum(phase_ket), (-1, 1), lambda x: 1),
    "ket whose phase jumps": (
        quantum("[cos(x), sin(x)] * where(x > 0.1, -1, 1j)"),
        (-1, 1),
        lambda x: 4,
    ),
    "pure matrix": (
        quantum(lambda x: bloch(np.cos(x), np.sin(x), 0)),
        (-1, 1),
        lambda x: 1,
    ),
    "mixed qubit": (
        quantum(lambda x: bloch(np.cos(x) / 2, np.sin(x) / 2, 0)),
        (-1, 1),
        lambda x: 1 / 4,
    ),
    "repeated eigenvalue": (quantum(repeated_eigenvalue), (-3, 3), lambda x: 5 / 3),
    "Cauchy": (
        density("1 / (pi * (1 + (data - x)^2))", "(-inf, inf)"),
        (-9, 9),
        lambda x: 1 / 2,
    ),
    "Laplace": (density("exp(-abs(data - x)) / 2", LINE), (-1, 1), lambda x: 1),
    "logistic": (
        density("exp(data - x) / (1 + exp(data - x))^2", LINE),
        (-1, 1),
        lambda x: 1 / 3,
    ),
    "lifetime": (
        density("exp(-data/x) / x", (0, np.inf)),
        (1e-12, 1e-8),
        lambda x: x**-2,
    ),
    "gamma shape": (
        density(stats.gamma.pdf, (0, np.inf)),
        (0.2, 9),
        lambda x: special.polygamma(1, x),
    ),
    "power": (density("x * data^(x - 1)", (0, 1)), (0.3, 4), lambda x: x**-2),
    "histogram": (
        density("where(data < 0.3, x/0.3, (1 - x)/0.7)", (0, 1)),
        (0, 1),
        lambda x: 1 / (x - x**2),
    ),
    "narrow": (
        density(lambda y, x: gauss((y - x) / 1e-9) / 1e-9, LINE),
        (0, 1e-6),
        lambda x: 1e18,
    ),
    "far": (density(lambda y, x: gauss(y - 1e4 - x), LINE), (-1, 1), lambda x: 1),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_information_matches_its_closed_form_and_the_model_is_regular(name):
    model, ends, exact = CLOSED_FORMS[name]
    problem = cloudpickle.loads(
        cloudpickle.dumps(fp.Problem(fp.interval(*ends), model=model))
    )
    x = ends[0] + np.ptp(ends) * np.array([1e-6, 0.013, 0.3, 0.5, 0.77, 1 - 1e-6])
    assert problem.fisher(x)[0, 0] == pytest.approx(exact(x) + 0 * x, rel=1e-8, abs=0)
    problem.require_regular()


@pytest.mark.parametrize(
    ("model", "exact"),
    [
        (quantum(phase_ket, ALONG_X), lambda x: 1),
        (quantum(lambda x: bloch(np.cos(x), np.sin(x), 0), ALONG_X), lambda x: 1),
        (bernoulli("cos(x/2)^2"), lambda x: 1),
        (bernoulli("cos((x + x^2/4)/2)^2"), lambda x: (1 + x / 2) ** 2),
        (poisson("x^2/16"), lambda x: 1 / 4),
        (poisson("[1e6*(1 - cos(x)), 1e6*(1 + cos(x))]"), lambda x: 2e6),
        (quantum(lambda x: turned([np.sin(x) ** 2, np.cos(x) ** 2])), lambda x: 4),
        (
            quantum(
                lambda x: turned(
                    [np.sin(x) ** 2 / 3, np.sin(x) ** 2 * 2 / 3, np.cos(x) ** 2]
                )
            ),
            lambda x: 4,
        ),
    ],
)
def test_information_keeps_its_closed_form_through_a_zero_probability(model, exact):
    x = np.array(NEAR_ZERO)
    assert fisher(model, (-1, 1), x) == pytest.approx(exact(x) + 0 * x, rel=3e-8)


@pytest.mark.parametrize("seed", range(4))
def test_a_fringe_keeps_its_information_at_a_zero_on_any_scale(seed):
    """Oracle: p = cos²(k·θ + c) has F = 4kkᵀ."""
    random = np.random.default_rng(seed)
    k = random.normal(size=2) * 10.0**seed
    zero = random.uniform(0, 1, (2, 1))
    model = bernoulli(lambda *theta: np.cos(k @ (theta - zero)) ** 2)
    problem = fp.Problem(fp.box((0, 1), (0, 1)), model=model, target="x")
    found = problem.fisher(*(zero + np.array(NEAR_ZERO[:-2]) / 10.0**seed))
    assert found / np.outer(k, k)[..., None] == pytest.approx(4, rel=1e-6)


@pytest.mark.parametrize("state", ["[1, 0]", "[[1, 0], [0, 0]]"])
def test_a_measurement_that_turns_has_the_information_of_a_state_that_does(state):
    model = quantum(state, "[[cos(x), sin(x)], [-sin(x), cos(x)]]")
    assert fisher(model, (-1, 1), NEAR_ZERO) == pytest.approx(4, rel=1e-8)


def test_an_eigenvalue_below_the_rounding_of_the_others_counts_if_it_is_exact():
    model = quantum("diag(1, 1e-17 * x)")
    assert fisher(model, (0, 1), 0.25) * 1e17 == pytest.approx(4)


def test_information_grows_like_one_over_x_beside_a_change_of_rank():
    x = np.array([1e-13, 1e-9, 1e-4])
    assert fisher(quantum("[[1 - x, 0], [0, x]]"), (0, 1), x) == pytest.approx(
        1 / x + 1 / (1 - x), rel=1e-9
    )


def test_a_steep_stretch_of_a_density_is_not_lost_between_the_nodes_of_its_table():
    model = density(
        lambda y, x: gauss(y - x - np.tanh((x - 0.3137) / 1e-5) / 100), LINE
    )
    x = np.append(np.linspace(0, 1, 1000), 0.3137 + np.array([-2e-5, 0, 1e-4]))
    exact = (1 + 1e3 * (1 - np.tanh((x - 0.3137) / 1e-5) ** 2)) ** 2
    assert fisher(model, (0, 1), x) == pytest.approx(exact, rel=1e-8)


@pytest.mark.parametrize("place", [0.25, 0.5])
def test_a_ramp_on_the_border_of_two_boxes_of_the_table_keeps_its_slope(place):
    mean = f"x + clip((x - {place}) / 1e-8, 0, 1)"
    model = density(f"exp(-(data - ({mean}))^2 / 2) / sqrt(2*pi)", LINE)
    x = np.append(np.linspace(0, 1, 1000), place + 5e-9)
    assert fisher(model, (0, 1), x)[-1] == pytest.approx(1e16, rel=1e-6)


def test_a_sinc_squared_tail_errs_above_its_closed_form():
    model = density(lambda y, x: np.sinc(y - x) ** 2, LINE).bind(
        fp.interval(0, 1), ("x",)
    )
    assert 1 <= model.information(np.array([[0.3]])).item() * 3 / (4 * np.pi**2) < 1.01


def test_faint_modes_add_no_noise_to_the_closed_form_of_a_coherent_state():
    k = np.arange(16)[:, None]
    counted = quantum(
        lambda x: np.exp(-(x**2) / 2) * x**k / np.sqrt(special.factorial(k)), np.eye(16)
    )
    assert fisher(counted, (0, 1), [0, 1e-9, 1e-4, 0.5]) == pytest.approx(4, rel=1e-8)


def test_direct_imaging_matches_the_computed_values_and_its_limit():
    model = density(lambda y, x: (gauss(y - x / 2) + gauss(y + x / 2)) / 2, LINE)
    assert fisher(model, (0, 4), [0.5, 1, 2]) == pytest.approx(
        [0.02788185, 0.08581599, 0.18347792], abs=6e-9
    )
    assert fisher(model, (0, 4), 1e-4) == pytest.approx(1e-8 / 8, rel=1e-6)


@pytest.mark.parametrize(
    "model", [normal("x", "y"), density(lambda d, x, y: gauss((d - x) / y) / y, LINE)]
)
def test_mean_and_sigma_give_the_textbook_matrix(model):
    problem = fp.Problem(fp.box((-1, 1), (0.1, 3)), model=model, target="x")
    assert problem.fisher(0.3, 0.7) == pytest.approx(np.diag([1, 2]) / 0.49, abs=1e-8)
    problem.require_regular()


@pytest.mark.parametrize("seed", range(6))
def test_no_measurement_passes_the_quantum_information(seed):
    rng, d = np.random.default_rng(seed), 2 + seed % 3
    a, b, c = rng.normal(size=(3, d, 1 + seed % d, 1)) + 1j * rng.normal(
        size=(3, d, 1 + seed % d, 1)
    )
    rows = np.linalg.qr(rng.normal(size=(d + 2, d)) + 1j * rng.normal(size=(d + 2, d)))[
        0
    ]

    def state(x, y):
        root = a + b * np.sin(x) + c * x * y
        return np.einsum("akm,bkm->abm", root, root.conj()) / (np.abs(root) ** 2).sum(
            axis=(0, 1)
        )

    domain = fp.box((-1, 1), (-1, 1))
    best, measured = (
        fp.Problem(domain, model=quantum(state, povm), target="all").fisher(
            *domain.sample(50)
        )
        for povm in (None, [np.outer(row, row.conj()) for row in rows])
    )
    assert np.linalg.eigvalsh((best - measured).T).min() > -1e-8
    assert np.trace(measured).min() > 0


def test_a_model_is_never_evaluated_outside_the_domain():
    def p(x, y):
        assert (x**2 + y**2 <= 1 + 1e-12).all()
        return (1 - x**2 - y**2) ** 2

    problem = fp.Problem(fp.ball((0, 0), 1), model=poisson(p), target="all")
    problem.require_regular()
    assert problem.fisher(0.6, 0.8 - 1e-9) == pytest.approx(
        16 * np.outer([0.6, 0.8], [0.6, 0.8]), rel=1e-4
    )


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (quantum("[[0.5, x], [0, 0.5]]"), "not Hermitian at x="),
        (quantum([[1.2, 0], [0, -0.2]]), "not positive semidefinite at x=.*-0.2"),
        (quantum([[1.2, 0], [0, -0.2]], ALONG_X), "not positive semidefinite at x="),
        (quantum("[[x, 0], [0, x]]"), "trace .* at x="),
        (quantum("[1, x]"), "norm .* at x="),
        (quantum([[1, 0, 0], [0, 0, 0]]), "shape"),
        (quantum(phase_ket, ALONG_X[:1]), "does not sum to the identity"),
        (
            quantum(phase_ket, [np.diag([2, 0]), np.diag([-1, 1])]),
            "measurement is not positive",
        ),
        (categorical("[x, 1.1 - x]"), "sum to 1.1 at x="),
        (poisson("x - 0.001"), "negative at x=0 "),
        (poisson("log(x - 0.5)"), "at x="),
        (poisson("exp(1j*x)"), "must be real"),
        (bernoulli("1.01*x"), "outside"),
        (normal("x", 0), "singular"),
        # The variance would overflow, and leave no information.
        (normal("1e170*x", 1e169), "out of range"),
        (normal("1e170*x", "1e169*(1 + x)"), "out of range"),
        (normal("x", "x - 0.5"), "sigma is negative at x="),
        (normal("[x, x]", [1, 2, 3]), "shape"),
        (normal("[x, x]", covariance=[[1, 2], [2, 1]]), "not positive definite"),
        (normal("[x, x]", covariance=[[1, 0.5], [0, 1]]), "not symmetric"),
        (density("exp(-(data - x)^2)", LINE), "mass 1.77.* at x="),
        (density(lambda y, x: gauss(y - x), (-1, 2)), "mass 0.8.* at x="),
        (density("1 + 9*x*(data - 0.5)", (0, 1)), "negative for some data at x="),
        (density("1", (1, 0)), "lower one first"),
    ],
)
def test_what_is_no_model_is_refused_with_the_place(model, words):
    with pytest.raises(fp.InputError, match=words):
        fp.Problem(fp.interval(0, 1), model=model)


def test_rounding_noise_is_accepted():
    def noisy(x):
        return np.array(
            np.broadcast_arrays(*np.ravel(np.array(bloch(np.cos(x), np.sin(x), 0 * x))))
        )

    state = quantum(
        lambda x: noisy(x).reshape(2, 2, -1) - 1e-17 * np.eye(2)[..., None] + 1e-16j
    )
    assert fisher(state, (-1, 1), 0.3) == pytest.approx(1, rel=1e-8)
    assert fisher(
        categorical("[x + 1e-12, 1 - x, -1e-17]"), (0, 1), 0.5
    ) == pytest.approx(4)


@pytest.mark.parametrize(
    "model",
    [
        density("where(data > x, exp(x - data), 0)", LINE),
        density("exp(x - data)", ("x", np.inf)),
        density("where(data < x, 1/x, 0)", (0, 3)),
        density("max(1 - abs(data - x), 0)", LINE),
        density("sqrt(max(1 - (data - x)^2, 0)) * 2/pi", LINE),
        density("exp(-(data - x - (x > 1.4)/100)^2) / sqrt(pi)", LINE),
        density(lambda y, x: stats.truncnorm.pdf(y, -4, 4, loc=x), LINE),
        normal("100*sin(x) + 0.01*(x > 1.3)"),
        normal("x + (x > 1.5)"),
        normal("floor(1000*x)"),
        normal("x + 5*(abs(x - 1.4321) < 0.0005)"),
        normal("x", "where(x < 1.9999, 1, 2)"),
        poisson("where(x < 1.3, x, 2*x)") + normal("x"),
        bernoulli("where(x < 1.2, 0.2, 0.6)"),
        quantum("[cos(x + (x > 1.7)), sin(x + (x > 1.7))]"),
    ],
)
def test_a_moving_edge_or_a_jump_is_not_regular(model):
    problem = fp.Problem(fp.interval(1, 2), model=model)
    with pytest.raises(fp.InputError, match=r"not regular.*weiss_weinstein"):
        problem.require_regular()


@pytest.mark.parametrize("method", [fp.minimax, lambda p: fp.bounds.overlap(p, 1)])
def test_the_remedies_for_a_jump_in_the_plane_work(method):
    """Oracle: the middle of the square has a risk of at most 1/4."""
    model = normal("[x + (x > 0.4), y]", 3)
    problem = fp.Problem(fp.box((0, 1), (0, 1)), model=model, target="x")
    with pytest.raises(fp.InputError, match=r"fp.minimax.*fp.bounds.overlap\. "):
        problem.require_regular()
    assert 0.05 < method(problem).bound < 0.25


def test_information_that_rounding_hides_gives_no_bound():
    with pytest.raises(fp.InputError, match="rounding hides"):
        fp.solve(
            fp.Problem(fp.interval(0, 1e-6), model=bernoulli("cos(x/2)^2"), n=1e15)
        )
    exact = fp.Problem(fp.interval(0, 1e-6), model=bernoulli("sin(x/2)^2"), n=1e15)
    assert fp.solve(exact).bound == pytest.approx(
        1 / (1e15 + 4e12 * np.pi**2), rel=1e-4
    )


def test_a_jump_around_a_patch_is_found_and_a_gap_in_the_domain_is_none():
    patch = normal("[x, y + ((x - 0.3)^2 + (y + 0.2)^2 < 0.01)]")
    with pytest.raises(fp.InputError, match="jumps at x="):
        fp.Problem(
            fp.box((-1, 1), (-1, 1)), model=patch, target="all"
        ).require_regular()
    slot = fp.polygon(
        [
            (-1, -1),
            (1, -1),
            (1, 1),
            (-1, 1),
            (-1, 0.01),
            (0.2, 0.01),
            (0.2, -0.01),
            (-1, -0.01),
        ]
    )
    fp.Problem(slot, model=normal("[x, arctan2(y, x)]"), target="all").require_regular()


@pytest.mark.parametrize(
    "mean",
    ["abs(x - 0.3)", "tanh(x/1e-7)", "sin(3000*x)", "cbrt(x)", "1e9 + x", "1/(x + 1)"],
)
def test_kinks_steep_slopes_and_poles_on_the_boundary_are_regular(mean):
    assert fp.Problem(fp.interval(-1, 1), model=normal(mean)).require_regular() is None


@pytest.mark.parametrize(
    ("model", "exact"),
    [
        (
            fp.models.normal("[sin(3*x), x^2]", 0.5),
            lambda x: 36 * np.cos(3 * x) ** 2 + 16 * x**2,
        ),
        (fp.models.normal("x", "1 + x"), lambda x: 3 / (1 + x) ** 2),
        (fp.models.poisson("(x - 0.4)^2"), lambda x: 4 + 0 * x),
        (fp.models.poisson("exp(-30*x)"), lambda x: 900 * np.exp(-30 * x)),
        (fp.models.bernoulli("sin(2*x)^2"), lambda x: 16 + 0 * x),
        (
            fp.models.quantum("[cos(x), exp(2j*x)*sin(x)]"),
            lambda x: 4 + 4 * np.sin(2 * x) ** 2,
        ),
        (
            fp.models.quantum("[[2, exp(5j*x)], [exp(-5j*x), 2]]/4"),
            lambda x: 6.25 + 0 * x,
        ),
        (fp.models.normal("1e4 + x^3"), lambda x: 9 * x**4),
    ],
)
def test_a_polynomial_model_has_its_closed_form_information_at_many_points_at_once(
    model, exact
):
    x = np.random.default_rng(0).uniform(0.05, 0.95, 500)
    found = fp.Problem(fp.interval(0, 1), model=model).fisher(x)[0, 0]
    assert found == pytest.approx(exact(x), rel=1e-7, abs=0)


def test_a_feature_between_all_check_points_still_counts_at_points_that_lie_on_it():
    """Oracle: the derivative by hand."""
    problem = fp.Problem(
        fp.interval(0, 1),
        model=fp.models.normal("x + 1e-6*exp(-((x - 0.3137)/1e-6)^2)"),
    )
    z = np.linspace(-2, 2, 100)
    exact = (1 - 2 * z * np.exp(-(z**2))) ** 2
    assert problem.fisher(0.3137 + 1e-6 * z)[0, 0] == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("support", ["(0, inf)", "[0, inf]", "0, inf", "(0), (inf)"])
def test_a_support_in_one_string_may_have_any_brackets(support):
    problem = fp.Problem(fp.interval(1, 3), model=density("exp(-data/x)/x", support))
    assert problem.fisher(2) == pytest.approx(1 / 4)
