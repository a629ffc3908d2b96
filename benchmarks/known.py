"""Problems with known answers, for `validate.py`. By default n = 1 and every parameter is a target."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import e, inf, pi, sqrt, tanh

import numpy as np
from scipy import stats

import femprior as fp
from femprior import bounds
from femprior.models import bernoulli, categorical, density, normal, poisson, quantum

EXACT, COMPUTED = "exact", "computed"
LINE, UNIT = fp.interval(-1, 1), fp.interval(0, 1)
SQUARE, DISC, BALL = fp.box((-1, 1), (-1, 1)), fp.ball((0, 0), 1), fp.ball((0, 0, 0), 1)
LSHAPE = fp.polygon([(-1, -1), (0, -1), (0, 0), (1, 0), (1, 1), (-1, 1)])
CAMERA = density(
    "(exp(-(data - x/2)^2/2) + exp(-(data + x/2)^2/2)) / sqrt(8*pi)", (-inf, inf)
)


@dataclass(frozen=True)
class Row:
    """`known` is a number, a text whose digits tell its rounding, or a range. `tol` is relative.

    `side` is −1 for a figure that may not be above the known one, +1 for one that may not be below it.
    """

    case: str
    known: float | str | tuple[float, float]
    source: str
    figure: Callable[[], float]
    tol: float = 0.0
    side: int = 0


def solved(
    case,
    known,
    source,
    domain,
    fisher=None,
    *,
    tol=None,
    figure="energy",
    side=1,
    **options,
) -> Row:
    tol = tol or {1: 1e-8, 2: 1e-7, 3: 1e-5}[domain.dimension]
    problem = fp.Problem(domain, fisher, **options)
    return Row(
        case,
        known,
        source,
        lambda: getattr(fp.solve(problem, tol=tol), figure),
        tol,
        side,
    )


def one_parameter() -> Iterator[Row]:
    """`solve` with one parameter: the energy, unless the row says the bound"""
    on = fp.interval
    yield solved("(−1, 1), F = 1", 1 + pi**2, "1 + π²", LINE, 1)
    yield solved(
        "(0, 2), F = x²/8, n = 1e4",
        6 * sqrt(1e4 / 8),
        "6√(n/8)",
        on(0, 2),
        "x^2/8",
        n=1e4,
    )
    airy, quartic = (
        4 ** (1 / 3) * 1e4 * 2.338107410459767,
        4 ** (2 / 3) * 100 * 1.0603620904841829,
    )
    yield solved("(0, 1), F = x, n = 1e6", airy, "Airy's first zero", UNIT, "x", n=1e6)
    yield solved(
        "(−1, 1), F = x⁴, n = 1e6", quartic, "Hioe and Montroll", LINE, "x^4", n=1e6
    )
    yield solved(
        "(0, 1), F = 1/(x(1 − x)), n = 10",
        "87.620090708",
        COMPUTED,
        UNIT,
        "1/(x*(1-x))",
        n=10,
    )
    case = "(0, 1), F jumps from 0 to 1 at 1/3, n = 400"
    yield solved(case, "199.910898264", "root of an equation", UNIT, "x > 1/3", n=400)
    wells = "min(1 + (x + 0.5)^2, 0.5 + 2500 * (x - 0.637)^2)"
    yield solved(
        f"(−1, 1), F = `{wells}`, n = 1e8", 5.1e7, "harmonic well", LINE, wells, n=1e8
    )
    case, natural = (
        "(0, 3), F = 1 + x², n = 50, natural",
        {"n": 50, "direction": "natural", "side": 0},
    )
    yield solved(case, "7.0955561727", COMPUTED, on(0, 3), "1 + x^2", **natural)
    yield solved(
        "its bound",
        "0.00218452702965",
        COMPUTED,
        on(0, 3),
        "1 + x^2",
        figure="bound",
        **natural,
    )
    case, log = (
        "(1, e), F = 1/x², n = 3, target log x: the bound",
        {"n": 3, "target": "log(x)", "side": -1},
    )
    yield solved(
        case,
        1 / (3 + 4 * pi**2),
        "1/(3 + 4π²)",
        on(1, e),
        "1/x^2",
        figure="bound",
        **log,
    )
    case, squared = (
        "(1, 2), F = 1, n = 10, target x², v = 1/(2x)",
        {"n": 10, "target": "x^2", "side": 0},
    )
    yield solved(
        case, "5.4352848757", COMPUTED, on(1, 2), 1, direction="1/(2*x)", **squared
    )
    case = "(−1, 1), F = 1, n = 10, target x²: the bound"
    yield solved(
        case, (0.02, 0.0616249), COMPUTED, LINE, 1, figure="bound", tol=1e-4, **squared
    )
    for n, energy in [
        (100, "15.669499634"),
        (1e4, "204.98661878"),
        (1e6, "2113.8603581"),
    ]:
        yield solved(
            f"(0, 4), camera model, n = {n:g}",
            energy,
            COMPUTED,
            on(0, 4),
            model=CAMERA,
            n=n,
        )


def several_parameters() -> Iterator[Row]:
    """`solve` with two and three parameters, and direction "gradient": the energy"""
    row, floor = partial(solved, direction="gradient"), "(1 + x^2 + y^2)/2"
    yield row("L-shape, F = 1", 2 + 4 * 9.639723844021941, "Jones", LSHAPE, 1)
    yield row("unit disc, F = 0", 4 * 5.783185962946783, "Bessel's first zero", DISC, 0)
    yield row("unit cube, F = 0", 12 * pi**2, "12π²", fp.box(*[(0, 1)] * 3), 0)
    yield row(
        "(−1, 1)², F = (x² + y²)/2, n = 1e8", 4e4, "4√n", SQUARE, "(x^2 + y^2)/2", n=1e8
    )
    yield row(
        "(−1, 1)², F = (1 + x² + y²)/2, n = 1e10",
        1e10 + 4e5,
        "n + 4√n",
        SQUARE,
        floor,
        n=1e10,
    )

    def variance():
        prior = fp.solve(
            fp.Problem(SQUARE, floor, n=1e10, direction="gradient"), tol=1e-7
        ).prior
        x, y = np.meshgrid(*[np.linspace(-0.03, 0.03, 121)] * 2)
        return np.average(x**2, weights=prior(x, y))

    yield Row("its prior's variance in x", 1e-5, "1/√n", variance, 1e-3)
    cube = fp.box(*[(-1, 1)] * 3)
    yield row(
        "(−1, 1)³, F = (x² + y² + z²)/3, n = 1e8",
        6e4,
        "6√n",
        cube,
        "(x^2 + y^2 + z^2)/3",
        n=1e8,
    )


def curves() -> Iterator[Row]:
    """`solve` for the target x among several parameters: the energy"""
    row = partial(solved, target="x", tol=1e-7)
    for fisher, v in [
        ("diag(1 + x^2 + (y - 0.3)^2, 1)", "1, 0"),
        ("diag(2 + x^2 + y, 1)", "1, 0"),
        ("diag(1 + x^2 + (y - 0.3*x^2 - 0.2)^2, 0)", "1, 0.6*x"),
    ]:
        case = f"(−1, 1)², F = `{fisher}`, v = `{v}`, n = 100"
        yield row(case, "120.6121533478", COMPUTED, SQUARE, fisher, direction=v, n=100)
    fisher = f"diag(1 + x1^2 + {' + '.join(f'(x{i} - 0.3)^2' for i in range(2, 21))}{', 1' * 19})"
    case = "the first, with 19 parameters like y and the default v"
    yield row(
        case,
        "120.6121533478",
        COMPUTED,
        fp.box(*[(-1, 1)] * 20),
        fisher,
        n=100,
        target="x1",
    )
    yield row(
        "(−1, 1)², F = diag(1, 0), v = (1, 1)",
        1 + pi**2,
        "1 + π²",
        SQUARE,
        "diag(1, 0)",
        direction=[1, 1],
    )
    yield row("(−1, 1)², F = diag(4, 0)", 4 + pi**2, "4 + π²", SQUARE, "diag(4, 0)")
    yield row(
        "unit disc, F = 1, v = (1, 0)", 1 + pi**2, "1 + π²", DISC, 1, direction=[1, 0]
    )


def information() -> Iterator[Row]:
    """Models: the Fisher information, or its trace"""

    def row(case, known, model, domain, *point, source=EXACT):
        problem = fp.Problem(domain, model=model, target="all")
        return Row(case, known, source, lambda: np.trace(problem.fisher(*point)), 1e-6)

    for x, known in [(0.5, "0.02788185"), (1, "0.08581599"), (2, "0.18347792")]:
        case = f"camera: two sources {x} apart, unit Gaussian blur"
        yield row(case, known, CAMERA, fp.interval(0, 4), x, source=COMPUTED)
    yield row("mode sorting: Poisson(x²/16)", 1 / 4, poisson("x^2/16"), UNIT, 0.5)
    ket, along_x = (
        "[1, exp(1j*x)] / sqrt(2)",
        np.array([[[1, 1], [1, 1]], [[1, -1], [-1, 1]]]) / 2,
    )
    yield row("ket (1, exp(ix))/√2", 1, quantum(ket), UNIT, 0.5)
    yield row(
        "the same, measured along X, at x = 1e-4", 1, quantum(ket, along_x), UNIT, 1e-4
    )
    yield row("the same at x = 0", 1, quantum(ket, along_x), UNIT, 0)
    pure = quantum("[[1, exp(-1j*x)], [exp(1j*x), 1]] / 2")
    yield row("its density matrix, unmeasured", 1, pure, UNIT, 0.5)
    mixed = quantum("[[2, exp(-1j*x)], [exp(1j*x), 2]] / 4")
    yield row("Bloch vector (cos x, sin x, 0)/2", 1 / 4, mixed, UNIT, 0.5)
    repeated = quantum(
        "(outer(exp(1j*x*[0, 1, 2, 3]), exp(-1j*x*[0, 1, 2, 3])) + diag(1, 1, 1, 1)) / 8"
    )
    yield row("ρ = ψψ†/2 + I/8, ψₖ = exp(ikx)/2, k = 0…3", 5 / 3, repeated, UNIT, 0.5)
    yield row(
        "ρ = diag(1 − x, x) at x = 1e-9",
        1.000000001e9,
        quantum("diag(1 - x, x)"),
        UNIT,
        1e-9,
    )
    yield row(
        "normal, mean sin(x/1e-9), at 0",
        1e18,
        normal("sin(x/1e-9)"),
        fp.interval(-1e-9, 1e-9),
        0,
    )
    yield row(
        "normal, mean x, sigma y = 1.5",
        3 / 1.5**2,
        normal("x", "y"),
        fp.box((0, 1), (1, 2)),
        0.5,
        1.5,
    )
    ranging = normal("hypot(x, y)", 0.1)
    yield row(
        "range to an anchor at a mesh node, σ = 0.1", 100, ranging, SQUARE, 0.3, 0.4
    )
    anchored = fp.Problem(SQUARE, model=ranging, target="all")
    yield Row(
        "its bound from `solve`",
        (0, 2),
        "the risk of guessing 0",
        lambda: fp.solve(anchored).bound,
    )
    for target, known in [("x", (inf, inf)), ("x + y", 1)]:
        figure = partial(
            fp.Problem(SQUARE, [[1, 1], [1, 1]], target=target).cramer_rao, 0, 0
        )
        yield Row(
            f"F = [[1, 1], [1, 1]]: `cramer_rao` of {target}",
            known,
            EXACT,
            figure,
            1e-9,
        )


def best_bounds() -> Iterator[Row]:
    """`solve`, `tighten` and `minimax`: the bound"""

    def rows(case, problem, *known, source=COMPUTED):
        for method, tol, value in zip(
            (fp.solve, fp.tighten, fp.minimax), (1e-4, 1e-2, 1e-3), known, strict=False
        ):
            if value is not None:
                origin = source if isinstance(value, float) else COMPUTED
                figure = partial(
                    lambda method, tol: method(problem, tol=tol).bound, method, tol
                )
                yield Row(
                    f"{case}: `{method.__name__}`", value, origin, figure, tol, -1
                )

    P, on = fp.Problem, fp.interval
    half, binomial = P(on(-0.5, 0.5), model=normal("x")), 1 / (4 * (1 + sqrt(10)) ** 2)
    yield from rows("normal mean in ±0.5", half, "0.024705", "0.12686999", "0.198986")
    yield from rows(
        "normal mean in ±1",
        P(LINE, model=normal("x")),
        "0.092000",
        "0.30016992",
        "0.449600",
    )
    coin = P(UNIT, model=bernoulli("x"), n=10)
    yield from rows(
        "proportion, n = 10",
        coin,
        "0.011413",
        binomial,
        binomial,
        source="1/(4(1 + √n)²)",
    )
    yield from rows(
        "(0, 2), F = x²/8, n = 1e4",
        P(on(0, 2), "x^2/8", n=1e4),
        "0.0047140",
        "0.00966180",
    )
    squared = P(on(1, 2), 1, n=10, target="x^2")
    yield from rows(
        "(1, 2), F = 1, n = 10, target x²", squared, "0.183983", "0.4301606"
    )
    yield from rows(
        "the same with v = 1", squared.replace(direction=1), "0.181897", "0.1862627"
    )
    natural = P(on(0, 3), "1 + x^2", n=50, direction="natural")
    yield from rows("(0, 3), F = 1 + x², n = 50, natural", natural, None, "0.01042825")
    yield from rows("unit disc, F = 1", P(DISC, 1), "0.159155", "0.5141")
    yield from rows("unit ball, F = 1", P(BALL, 1), "0.211872", 2 / 3, source=EXACT)
    yield from rows(
        "unit disc, F = 1, target x", P(DISC, 1, target="x"), "0.092000", "0.30016992"
    )
    valley = P(SQUARE, "diag(1 + 100*(y - x)^2, 1)", target="x")
    yield from rows(
        "(−1, 1)², F = diag(1 + 100(y − x)², 1), target x", valley, None, (0.2095, inf)
    )


def with_prior(
    case, problem, prior, known, source=COMPUTED, tol=1e-6, **options
) -> Iterator[Row]:
    """One row for each function of `femprior.bounds` that has a `known` value."""
    for name, value in known.items():
        field, side = ("value", 0) if name == "bayes_risk" else ("bound", -1)
        answer = partial(getattr(bounds, name), problem, prior, **options)
        figure = partial(lambda answer, field: getattr(answer(), field), answer, field)
        yield Row(f"{case}: `{name}`", value, source, figure, tol, side)


def given_priors() -> Iterator[Row]:
    """A given prior: the bound, or the Bayes risk"""
    P, on = fp.Problem, fp.interval
    for r, risk, ww, zz in [
        (0.5, "0.0769152", "0.0683511", "0.0669823"),
        (1, "0.2491849", "0.2211272", "0.2085550"),
    ]:
        problem = P(on(-r, r), model=normal("x"))
        row = partial(
            with_prior,
            f"normal mean, uniform in ±{r}",
            problem,
            1,
            source="Ben-Haim and Eldar",
        )
        yield from row(
            {"bayes_risk": risk, "gill_levit": 1 - tanh(r) / r, "ziv_zakai": zz}
        )
        yield from row({"weiss_weinstein": ww}, s=0.5)
    for case, problem, prior, known in [
        ("unit disc, F = 1, uniform", P(DISC, 1), 1, "0.3873487170"),
        ("unit ball, F = 1, uniform", P(BALL, 1), 1, "0.4885478819"),
        ("(0, 1), F = 1, prior sin²(πx)", P(UNIT, 1), "sin(pi*x)^2", "0.0316113"),
        ("(−1, 1), F = 1, prior abs(x)", P(LINE, 1), "abs(x)", "0.05209"),
        (
            "(−1, 1), F = 1, uniform in ±0.1",
            P(LINE, 1),
            "abs(x) < 0.1",
            1 - tanh(0.1) / 0.1,
        ),
        ("(0, 1), F = 4x², uniform", P(UNIT, "4*x^2"), 1, "0.0748832422"),
        ("(−1, 1), F = 1e4, uniform", P(LINE, 1e4), 1, (1 - tanh(100) / 100) / 1e4),
    ]:
        source, tol = (
            COMPUTED if isinstance(known, str) else EXACT,
            1e-4 if problem.dimension == 3 else 1e-6,
        )
        yield from with_prior(case, problem, prior, {"gill_levit": known}, source, tol)
    known = {"van_trees": 1 / (1 + 4 * pi**2)}
    yield from with_prior(
        "(0, 1), F = 1, prior sin²(πx)", P(UNIT, 1), "sin(pi*x)^2", known, EXACT
    )
    fisher, prior = np.array([[2, 1], [1, 1]]), "(cos(pi*x/2) * cos(pi*y/4))^2"
    known = {
        "van_trees": np.trace(np.linalg.inv(3 * fisher + np.diag([pi**2, pi**2 / 4])))
    }
    case = "(−1, 1) × (−2, 2), F = [[2, 1], [1, 1]], n = 3, cos² prior"
    yield from with_prior(
        case, P(fp.box((-1, 1), (-2, 2)), fisher, n=3), prior, known, EXACT
    )
    coin = P(UNIT, model=bernoulli("x"), n=100)
    yield from with_prior(
        "proportion, n = 100, uniform", coin, 1, {"bayes_risk": 1 / 612}, "1/(6(n + 2))"
    )
    state = "[[1 + sin(x)*cos(x), cos(x)^2 - 1j*sin(x)], [cos(x)^2 + 1j*sin(x), 1 - sin(x)*cos(x)]] / 2"
    known = {
        "van_trees": "0.0370898445",
        "gill_levit": "0.0370898934",
        "bayes_risk": "0.0370993068",
    }
    qubit, case = (
        P(on(-pi / 2, pi / 2), model=quantum(state)),
        "QuanEstimation's qubit, prior N(0, 0.2²)",
    )
    yield from with_prior(
        case, qubit, stats.norm(0, 0.2), known | {"ziv_zakai": "0.0284733477"}
    )


def inequalities() -> Iterator[Row]:
    """`weinstein` for a normal mean, with s = ½: the bound"""
    for name, r, prior, sigma, h, test, values in [
        (
            "N(0, 1)",
            10,
            stats.norm(),
            1,
            1,
            "joint",
            ("0.47975869", "0.47975869", "0.48732714"),
        ),
        (
            "N(0, 1)",
            10,
            stats.norm(),
            1,
            1,
            "likelihood",
            ("0.24741470", "0.49558778", "0.24741470"),
        ),
        ("N(0, 1)", 10, stats.norm(), 1, 1e-4, "likelihood", (0.25, 0.5, 0.25)),
        (
            "uniform in ±1",
            1,
            1,
            0.5,
            0.5,
            "joint",
            ("0.12257708", "0.12990835", "0.12466978"),
        ),
        (
            "uniform in ±1",
            1,
            1,
            0.5,
            0.5,
            "likelihood",
            ("0.07416165", "0.13676064", "0.07561845"),
        ),
        (
            "uniform on ±(0.5, 2)",
            2,
            "abs(x) > 0.5",
            1,
            1,
            "joint",
            ("0.12980013", "0.13119084"),
        ),
    ]:
        problem = fp.Problem(fp.interval(-r, r), model=normal("x", sigma))
        for given, known in zip((None, "data", "parameter"), values, strict=False):
            case = f"{name}, σ = {sigma}, h = {h:g}, {test}, given {given}"
            answer = partial(
                bounds.weinstein, problem, prior, given=given, test=test, h=h, s=0.5
            )
            source = COMPUTED if isinstance(known, str) else "the limit h → 0"
            yield Row(
                case,
                known,
                source,
                partial(lambda answer: answer().bound, answer),
                1e-6,
                -1,
            )


def threshold() -> Iterator[Row]:
    """A tone of uniform frequency in ±250 Hz, in 32 samples at 1 kHz and −10 dB: the RMSE in Hz"""
    tone = normal(
        lambda f: sqrt(0.1) * np.exp(2j * pi * np.arange(32)[:, None] * f / 1000)
    )
    problem = fp.Problem(fp.interval(-250, 250), model=tone)
    one_shift = partial(bounds.weiss_weinstein, s=0.5)
    yield Row("Cramér-Rao", "3.49", COMPUTED, lambda: sqrt(problem.cramer_rao(0)))
    yield Row(
        "Weiss-Weinstein, s = ½",
        "29.0",
        COMPUTED,
        lambda: one_shift(problem, 1).rmse,
        0,
        -1,
    )
    yield Row(
        "Ziv-Zakai", "40.37", COMPUTED, lambda: bounds.ziv_zakai(problem, 1).rmse, 0, -1
    )
    yield Row(
        "Overlap", "59.8232", COMPUTED, lambda: bounds.overlap(problem, 1).rmse, 0, -1
    )
    yield Row(
        "Bayes risk, sampled",
        "102.8",
        COMPUTED,
        lambda: bounds.bayes_risk(problem, 1).rmse,
        1e-2,
    )


def overlaps() -> Iterator[Row]:
    """The overlap bound of a given prior, and `minimax` where it rests on it: the bound"""
    on = fp.interval
    mean = normal("x")
    edge = density("where(data > x, exp(x - data), 0)", (-inf, inf))
    for case, domain, model, n, prior, known, tol in [
        ("normal mean, uniform in ±1", LINE, mean, 1, 1, "0.246867287834", 1e-9),
        ("normal mean, prior N(0, 1)", on(-9, 9), mean, 1, stats.norm(), 1 / 2, 1e-9),
        ("proportion, n = 5, uniform", UNIT, bernoulli("x"), 5, 1, 1 / 42, 1e-8),
        (
            "exp(x − data) on data > x, n = 10, uniform",
            UNIT,
            edge,
            10,
            1,
            "0.004000",
            2e-2,
        ),
    ]:
        problem = fp.Problem(domain, model=model, n=n)
        source = COMPUTED if isinstance(known, str) else "the Bayes risk"
        yield from with_prior(case, problem, prior, {"overlap": known}, source, tol)
    hypercube = fp.Problem(
        fp.box(*[(-1, 1)] * 4), model=normal(lambda *x: x), target="all"
    )
    known = (4 * 0.390150 * (1 - 1e-3), 4 * 0.449600)
    source = "four times the overlap bound and the minimax risk of one"
    yield Row(
        "normal mean in (−1, 1)⁴", known, source, lambda: fp.minimax(hypercube).bound
    )


TABLES = (
    one_parameter,
    several_parameters,
    curves,
    information,
    best_bounds,
    given_priors,
    inequalities,
    threshold,
    overlaps,
)
REFUSALS = {
    "`solve` for the density exp(x − data) on data > x": lambda: fp.solve(
        fp.Problem(
            UNIT, model=density("where(data > x, exp(x - data), 0)", (-inf, inf))
        )
    ),
    "`van_trees` for a prior that jumps": lambda: bounds.van_trees(
        fp.Problem(LINE, 1), "abs(x) < 0.1"
    ),
    "F = [[1, 2], [2, 1]]": lambda: fp.Problem(SQUARE, [[1, 2], [2, 1]]),
    "a state that is not Hermitian": lambda: fp.Problem(
        UNIT, model=quantum("[[0.5, x/2], [0, 0.5]]")
    ),
    "the state diag(1.2, −0.2)": lambda: fp.Problem(
        UNIT, model=quantum("diag(1.2, -0.2)")
    ),
    "probabilities that sum to 1.1": lambda: fp.Problem(
        UNIT, model=categorical("[x, 1.1 - x]")
    ),
    "a negative rate": lambda: fp.Problem(LINE, model=poisson("x")),
}
