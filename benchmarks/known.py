"""Problems with known answers, for `validate.py`.

By default n = 1 and every parameter is a target.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import e, inf, pi, sqrt, tanh

import numpy as np
from references import (
    best_gill_levit,
    given_priors,
    ground_states,
    inequalities,
    interferometer,
    minimax_risks,
    overlaps,
    qubit,
    shifts,
    tone,
)
from scipy import special, stats

import femprior as fp
from femprior import Problem, bounds, interval
from femprior.models import bernoulli, categorical, density, normal, poisson, quantum

EXACT = "exact"
LINE = interval(-1, 1)
UNIT = interval(0, 1)
SQUARE = fp.box((-1, 1), (-1, 1))
DISC = fp.ball((0, 0), 1)
BALL = fp.ball((0, 0, 0), 1)
LSHAPE = fp.polygon([(-1, -1), (0, -1), (0, 0), (1, 0), (1, 1), (-1, 1)])
CAMERA = density(
    "(exp(-(data - x/2)^2/2) + exp(-(data + x/2)^2/2)) / sqrt(8*pi)", (-inf, inf)
)
MOVING_EDGE = density("where(data > x, exp(x - data), 0)", (-inf, inf))


class Computed:
    """A value as rounded `digits`, and the call in `references/` that gives it."""

    def __init__(self, digits: str, function: Callable[..., float], *arguments):
        self.digits = digits
        self.script = function.__module__.removeprefix("references.") + ".py"
        self.recompute = partial(function, *arguments)

    def __float__(self) -> float:
        return float(self.digits)


@dataclass(frozen=True)
class Row:
    """One comparison. `known` is a value or a range, and `tol` is relative.

    `source` says where an exact value comes from. `side` is −1 for a figure that may
    not be above the known one, and +1 for one that may not be below it.
    """

    case: str
    known: float | Computed | tuple[float | Computed, float | Computed]
    figure: Callable[[], float]
    source: str = EXACT
    tol: float = 0.0
    side: int = 0


def deferred(field: str, method, *arguments, **options) -> Callable[[], float]:
    """The call that runs the method and reads one field of its answer."""
    return lambda: getattr(method(*arguments, **options), field)


def solved(case, known, problem, source=EXACT, tol=None, field="energy", side=1) -> Row:
    tol = tol or {1: 1e-8, 2: 1e-7, 3: 1e-5}[problem.dimension]
    figure = deferred(field, fp.solve, problem, tol=tol)
    return Row(case, known, figure, source, tol, side)


def normal_mean(domain) -> Problem:
    return Problem(domain, model=normal(lambda *theta: theta), target="all")


def one_parameter() -> Iterator[Row]:
    """`solve` with one parameter: the energy, unless the row says the bound"""
    yield solved("(−1, 1), F = 1", 1 + pi**2, Problem(LINE, 1), "1 + π²")
    yield solved(
        "(0, 2), F = x²/8, n = 1e4",
        6 * sqrt(1e4 / 8),
        Problem(interval(0, 2), "x^2/8", n=1e4),
        "6√(n/8)",
    )
    yield solved(
        "(0, 1), F = x, n = 1e6",
        4 ** (1 / 3) * 1e4 * 2.338107410459767,
        Problem(UNIT, "x", n=1e6),
        "Airy's first zero",
    )
    yield solved(
        "(−1, 1), F = x⁴, n = 1e6",
        4 ** (2 / 3) * 100 * 1.0603620904841829,
        Problem(LINE, "x^4", n=1e6),
        "Hioe and Montroll",
    )
    yield solved(
        "(0, 1), F = 1/(x(1 − x)), n = 10",
        Computed("87.620090708", ground_states.proportion, "energy"),
        Problem(UNIT, "1/(x*(1-x))", n=10),
    )
    yield solved(
        "(0, 1), F jumps from 0 to 1 at 1/3, n = 400",
        Computed("199.910898264", ground_states.step),
        Problem(UNIT, "x > 1/3", n=400),
    )
    wells = "min(1 + (x + 0.5)^2, 0.5 + 2500 * (x - 0.637)^2)"
    yield solved(
        f"(−1, 1), F = `{wells}`, n = 1e8",
        5.1e7,
        Problem(LINE, wells, n=1e8),
        "harmonic well",
    )
    natural = Problem(interval(0, 3), "1 + x^2", n=50, direction="natural")
    known = Computed("7.0955561727", ground_states.natural, "energy")
    yield solved("(0, 3), F = 1 + x², n = 50, natural", known, natural, side=0)
    known = Computed("0.00218452702965", ground_states.natural, "bound")
    yield solved("its bound", known, natural, field="bound", side=0)
    yield solved(
        "(1, e), F = 1/x², n = 3, target log x: the bound",
        1 / (3 + 4 * pi**2),
        Problem(interval(1, e), "1/x^2", n=3, target="log(x)"),
        "1/(3 + 4π²)",
        field="bound",
        side=-1,
    )
    yield solved(
        "(1, 2), F = 1, n = 10, target x², v = 1/(2x)",
        Computed("5.4352848757", ground_states.square_target, "energy"),
        Problem(interval(1, 2), 1, n=10, target="x^2", direction="1/(2*x)"),
        side=0,
    )
    yield solved(
        "(−1, 1), F = 1, n = 10, target x²: the bound",
        (0.02, Computed("0.0616249", best_gill_levit.square_target_across_zero)),
        Problem(LINE, 1, n=10, target="x^2"),
        tol=1e-4,
        field="bound",
    )
    for n, digits in [
        (100, "15.669499634"),
        (1e4, "204.98661878"),
        (1e6, "2113.8603581"),
    ]:
        yield solved(
            f"(0, 4), camera model, n = {n:g}",
            Computed(digits, ground_states.camera, n),
            Problem(interval(0, 4), model=CAMERA, n=n),
        )


def several_parameters() -> Iterator[Row]:
    """`solve` with two and three parameters, and direction "gradient": the energy"""
    gradient = partial(Problem, direction="gradient")
    yield solved(
        "L-shape, F = 1", 2 + 4 * 9.639723844021941, gradient(LSHAPE, 1), "Jones"
    )
    yield solved(
        "unit disc, F = 0",
        4 * 5.783185962946783,
        gradient(DISC, 0),
        "Bessel's first zero",
    )
    yield solved(
        "unit cube, F = 0", 12 * pi**2, gradient(fp.box(*[(0, 1)] * 3), 0), "12π²"
    )
    well = gradient(SQUARE, "(x^2 + y^2)/2", n=1e8)
    yield solved("(−1, 1)², F = (x² + y²)/2, n = 1e8", 4e4, well, "4√n")
    raised = gradient(SQUARE, "(1 + x^2 + y^2)/2", n=1e10)
    case = "(−1, 1)², F = (1 + x² + y²)/2, n = 1e10"
    yield solved(case, 1e10 + 4e5, raised, "n + 4√n")

    def variance():
        prior = fp.solve(raised, tol=1e-7).prior
        x, y = np.meshgrid(*[np.linspace(-0.03, 0.03, 121)] * 2)
        return np.average(x**2, weights=prior(x, y))

    yield Row("its prior's variance in x", 1e-5, variance, "1/√n", 1e-3)
    well = gradient(fp.box(*[(-1, 1)] * 3), "(x^2 + y^2 + z^2)/3", n=1e8)
    yield solved("(−1, 1)³, F = (x² + y² + z²)/3, n = 1e8", 6e4, well, "6√n")


def curves() -> Iterator[Row]:
    """`solve` for the target x among several parameters: the energy"""
    row = partial(solved, tol=1e-7)
    known = Computed("120.6121533478", ground_states.parabolic_well)
    for fisher, v in [
        ("diag(1 + x^2 + (y - 0.3)^2, 1)", "1, 0"),
        ("diag(2 + x^2 + y, 1)", "1, 0"),
        ("diag(1 + x^2 + (y - 0.3*x^2 - 0.2)^2, 0)", "1, 0.6*x"),
    ]:
        problem = Problem(SQUARE, fisher, n=100, target="x", direction=v)
        yield row(f"(−1, 1)², F = `{fisher}`, v = `{v}`, n = 100", known, problem)
    nuisances = " + ".join(f"(x{i} - 0.3)^2" for i in range(2, 21))
    fisher = f"diag(1 + x1^2 + {nuisances}{', 1' * 19})"
    problem = Problem(fp.box(*[(-1, 1)] * 20), fisher, n=100, target="x1")
    yield row("the first, with 19 parameters like y and the default v", known, problem)
    problem = Problem(SQUARE, "diag(1, 0)", target="x", direction=[1, 1])
    yield row("(−1, 1)², F = diag(1, 0), v = (1, 1)", 1 + pi**2, problem, "1 + π²")
    problem = Problem(SQUARE, "diag(4, 0)", target="x")
    yield row("(−1, 1)², F = diag(4, 0)", 4 + pi**2, problem, "4 + π²")
    problem = Problem(DISC, 1, target="x", direction=[1, 0])
    yield row("unit disc, F = 1, v = (1, 0)", 1 + pi**2, problem, "1 + π²")


def information() -> Iterator[Row]:
    """Models: the Fisher information, or its trace"""

    def row(case, known, model, domain, *point):
        problem = Problem(domain, model=model, target="all")
        return Row(case, known, lambda: np.trace(problem.fisher(*point)), tol=1e-6)

    for x, digits in [(0.5, "0.02788185"), (1, "0.08581599"), (2, "0.18347792")]:
        case = f"camera: two sources {x} apart, unit Gaussian blur"
        known = Computed(digits, ground_states.camera_information, x)
        yield row(case, known, CAMERA, interval(0, 4), x)
    yield row("mode sorting: Poisson(x²/16)", 1 / 4, poisson("x^2/16"), UNIT, 0.5)
    ket = "[1, exp(1j*x)] / sqrt(2)"
    yield row("ket (1, exp(ix))/√2", 1, quantum(ket), UNIT, 0.5)
    measured = quantum(ket, np.array([[[1, 1], [1, 1]], [[1, -1], [-1, 1]]]) / 2)
    yield row("the same, measured along X, at x = 1e-4", 1, measured, UNIT, 1e-4)
    yield row("the same at x = 0", 1, measured, UNIT, 0)
    pure = quantum("[[1, exp(-1j*x)], [exp(1j*x), 1]] / 2")
    yield row("its density matrix, unmeasured", 1, pure, UNIT, 0.5)
    mixed = quantum("[[2, exp(-1j*x)], [exp(1j*x), 2]] / 4")
    yield row("Bloch vector (cos x, sin x, 0)/2", 1 / 4, mixed, UNIT, 0.5)
    projector = "outer(exp(1j*x*[0, 1, 2, 3]), exp(-1j*x*[0, 1, 2, 3]))"
    repeated = quantum(f"({projector} + diag(1, 1, 1, 1)) / 8")
    yield row("ρ = ψψ†/2 + I/8, ψₖ = exp(ikx)/2, k = 0…3", 5 / 3, repeated, UNIT, 0.5)
    diagonal = quantum("diag(1 - x, x)")
    yield row("ρ = diag(1 − x, x) at x = 1e-9", 1.000000001e9, diagonal, UNIT, 1e-9)
    fast = normal("sin(x/1e-9)")
    yield row("normal, mean sin(x/1e-9), at 0", 1e18, fast, interval(-1e-9, 1e-9), 0)
    case = "normal, mean x, sigma y = 1.5"
    yield row(case, 3 / 1.5**2, normal("x", "y"), fp.box((0, 1), (1, 2)), 0.5, 1.5)
    ranging = normal("hypot(x, y)", 0.1)
    case = "range to an anchor at a mesh node, σ = 0.1"
    yield row(case, 100, ranging, SQUARE, 0.3, 0.4)
    figure = deferred("bound", fp.solve, Problem(SQUARE, model=ranging, target="all"))
    yield Row("its bound from `solve`", (0, 2), figure, "the risk of guessing 0")
    for target, known in [("x", (inf, inf)), ("x + y", 1)]:
        problem = Problem(SQUARE, [[1, 1], [1, 1]], target=target)
        case = f"F = [[1, 1], [1, 1]]: `cramer_rao` of {target}"
        yield Row(case, known, partial(problem.cramer_rao, 0, 0), tol=1e-9)


def worst_case(case, problem, source=EXACT, **known) -> Iterator[Row]:
    """One row for each of `solve`, `tighten` and `minimax` that has a known value."""
    for name, value in known.items():
        tol = {"solve": 1e-4, "tighten": 1e-2, "minimax": 1e-3}[name]
        figure = deferred("bound", getattr(fp, name), problem, tol=tol)
        yield Row(f"{case}: `{name}`", value, figure, source, tol, -1)


def best_bounds() -> Iterator[Row]:
    """`solve`, `tighten` and `minimax`: the bound"""
    yield from worst_case(
        "normal mean in ±0.5",
        Problem(interval(-0.5, 0.5), model=normal("x")),
        solve=Computed("0.024705", ground_states.ball, 1, 0.5),
        tighten=Computed("0.12686999", best_gill_levit.constant_information, 0.5),
        minimax=Computed("0.198986", minimax_risks.normal_mean, 1, 0.5),
    )
    on_diameter = {
        "solve": Computed("0.092000", ground_states.ball, 1),
        "tighten": Computed("0.30016992", best_gill_levit.constant_information, 1),
    }
    yield from worst_case(
        "normal mean in ±1",
        Problem(LINE, model=normal("x")),
        **on_diameter,
        minimax=Computed("0.449600", minimax_risks.normal_mean, 1),
    )
    binomial = 1 / (4 * (1 + sqrt(10)) ** 2)
    yield from worst_case(
        "proportion, n = 10",
        Problem(UNIT, model=bernoulli("x"), n=10),
        "1/(4(1 + √n)²)",
        solve=Computed("0.011413", ground_states.proportion, "bound"),
        tighten=binomial,
        minimax=binomial,
    )
    yield from worst_case(
        "(0, 2), F = x²/8, n = 1e4",
        Problem(interval(0, 2), "x^2/8", n=1e4),
        solve=Computed("0.0047140", ground_states.half_oscillator),
        tighten=Computed("0.00966180", best_gill_levit.half_oscillator),
    )
    squared = Problem(interval(1, 2), 1, n=10, target="x^2")
    yield from worst_case(
        "(1, 2), F = 1, n = 10, target x²",
        squared,
        solve=Computed("0.183983", ground_states.square_target, "bound"),
        tighten=Computed("0.4301606", best_gill_levit.square_target, 1, 2),
    )
    yield from worst_case(
        "the same with v = 1",
        squared.replace(direction=1),
        solve=Computed("0.181897", ground_states.unit_field, "bound"),
        tighten=Computed("0.1862627", ground_states.unit_field, "best"),
    )
    yield from worst_case(
        "(0, 3), F = 1 + x², n = 50, natural",
        Problem(interval(0, 3), "1 + x^2", n=50, direction="natural"),
        tighten=Computed("0.01042825", ground_states.natural, "best"),
    )
    yield from worst_case(
        "unit disc, F = 1",
        Problem(DISC, 1),
        solve=Computed("0.159155", ground_states.ball, 2),
        tighten=Computed("0.5141", best_gill_levit.disc),
    )
    yield from worst_case(
        "unit ball, F = 1",
        Problem(BALL, 1),
        solve=Computed("0.211872", ground_states.ball, 3),
        tighten=2 / 3,
    )
    problem = Problem(DISC, 1, target="x")
    yield from worst_case("unit disc, F = 1, target x", problem, **on_diameter)
    # Along the diagonal, x carries the information 2.
    on_diagonal = Computed("0.2096", best_gill_levit.constant_information, 1, 2)
    yield from worst_case(
        "(−1, 1)², F = diag(1 + 100(y − x)², 1), target x",
        Problem(SQUARE, "diag(1 + 100*(y - x)^2, 1)", target="x"),
        tighten=(on_diagonal, inf),
    )


def minimax_in_several_dimensions() -> Iterator[Row]:
    """The minimax risk in several dimensions: the bound"""
    for name, domain, known in [
        ("the unit disc", DISC, Computed("0.6548511969", minimax_risks.normal_mean, 2)),
        ("the unit ball", BALL, Computed("0.7457381753", minimax_risks.normal_mean, 3)),
        ("(−1, 1)²", SQUARE, Computed("0.899199", minimax_risks.on_cube, 2)),
    ]:
        problem = normal_mean(domain)
        yield from worst_case(f"normal mean in {name}", problem, minimax=known)
    shares = "[x, y, 1 - x - y]"
    triangle = fp.polygon([(0, 0), (1, 0), (0, 1)])
    yield from worst_case(
        "three proportions, n = 10",
        Problem(triangle, model=categorical(shares), n=10, target=shares),
        "2/(3(1 + √n)²)",
        minimax=2 / (3 * (1 + sqrt(10)) ** 2),
    )


def with_prior(case, problem, prior, source=EXACT, tol=1e-6, **known) -> Iterator[Row]:
    """One row for each function of `femprior.bounds` that has a known value."""
    for name, value in known.items():
        field, side = ("value", 0) if name == "bayes_risk" else ("bound", -1)
        options = {"s": 0.5} if name == "weiss_weinstein" else {}
        figure = deferred(field, getattr(bounds, name), problem, prior, **options)
        yield Row(f"{case}: `{name}`", value, figure, source, tol, side)


def priors() -> Iterator[Row]:
    """A given prior: the bound, or the Bayes risk"""
    for r, risk, weiss_weinstein, ziv_zakai in [
        (0.5, "0.0769152", "0.0683511", "0.0669823"),
        (1, "0.2491849", "0.2211272", "0.2085550"),
    ]:
        name = f"uniform in ±{r}"
        yield from with_prior(
            f"normal mean, {name}",
            Problem(interval(-r, r), model=normal("x")),
            1,
            "Ben-Haim and Eldar",
            bayes_risk=Computed(risk, inequalities.bayes_risk, name),
            gill_levit=1 - tanh(r) / r,
            ziv_zakai=Computed(ziv_zakai, shifts.ziv_zakai, r),
            weiss_weinstein=Computed(weiss_weinstein, shifts.weiss_weinstein, r),
        )
    yield from with_prior(
        "unit disc, F = 1, uniform",
        Problem(DISC, 1),
        1,
        gill_levit=Computed("0.3873487170", given_priors.uniform_ball, 2),
    )
    yield from with_prior(
        "unit ball, F = 1, uniform",
        Problem(BALL, 1),
        1,
        tol=1e-4,
        gill_levit=Computed("0.4885478819", given_priors.uniform_ball, 3),
    )
    yield from with_prior(
        "(0, 1), F = 1, prior sin²(πx)",
        Problem(UNIT, 1),
        "sin(pi*x)^2",
        van_trees=1 / (1 + 4 * pi**2),
        gill_levit=Computed("0.0316113", given_priors.sine_squared),
    )
    yield from with_prior(
        "(−1, 1), F = 1, prior abs(x)",
        Problem(LINE, 1),
        "abs(x)",
        gill_levit=Computed("0.05209", given_priors.absolute_value),
    )
    yield from with_prior(
        "(−1, 1), F = 1, uniform in ±0.1",
        Problem(LINE, 1),
        "abs(x) < 0.1",
        gill_levit=1 - tanh(0.1) / 0.1,
    )
    yield from with_prior(
        "(0, 1), F = 4x², uniform",
        Problem(UNIT, "4*x^2"),
        1,
        gill_levit=Computed("0.0748832422", given_priors.quadratic_information),
    )
    yield from with_prior(
        "(−1, 1), F = 1e4, uniform",
        Problem(LINE, 1e4),
        1,
        gill_levit=(1 - tanh(100) / 100) / 1e4,
    )
    fisher = np.array([[2, 1], [1, 1]])
    yield from with_prior(
        "(−1, 1) × (−2, 2), F = [[2, 1], [1, 1]], n = 3, cos² prior",
        Problem(fp.box((-1, 1), (-2, 2)), fisher, n=3),
        "(cos(pi*x/2) * cos(pi*y/4))^2",
        van_trees=np.trace(np.linalg.inv(3 * fisher + np.diag([pi**2, pi**2 / 4]))),
    )
    yield from with_prior(
        "proportion, n = 100, uniform",
        Problem(UNIT, model=bernoulli("x"), n=100),
        1,
        "1/(6(n + 2))",
        bayes_risk=1 / 612,
    )
    state = (
        "[[1 + sin(x)*cos(x), cos(x)^2 - 1j*sin(x)],"
        " [cos(x)^2 + 1j*sin(x), 1 - sin(x)*cos(x)]] / 2"
    )
    yield from with_prior(
        "QuanEstimation's qubit, prior N(0, 0.2²)",
        Problem(interval(-pi / 2, pi / 2), model=quantum(state)),
        stats.norm(0, 0.2),
        van_trees=Computed("0.0370898445", qubit.van_trees),
        gill_levit=Computed("0.0370898934", qubit.gill_levit),
        bayes_risk=Computed("0.0370993068", qubit.bayes_risk),
        ziv_zakai=Computed("0.0284733477", qubit.ziv_zakai),
    )


def weinstein_bounds() -> Iterator[Row]:
    """`weinstein` for a normal mean, with s = ½: the bound"""
    settings = {
        "N(0, 1)": (10, stats.norm(), 1),
        "uniform in ±1": (1, 1, 0.5),
        "uniform on ±(0.5, 2)": (2, "abs(x) > 0.5", 1),
    }
    for name, h, test, *values in [
        ("N(0, 1)", 1, "joint", "0.47975869", "0.47975869", "0.48732714"),
        ("N(0, 1)", 1, "likelihood", "0.24741470", "0.49558778", "0.24741470"),
        ("N(0, 1)", 1e-4, "likelihood", 0.25, 0.5, 0.25),
        ("uniform in ±1", 0.5, "joint", "0.12257708", "0.12990835", "0.12466978"),
        ("uniform in ±1", 0.5, "likelihood", "0.07416165", "0.13676064", "0.07561845"),
        ("uniform on ±(0.5, 2)", 1, "joint", "0.12980013", "0.13119084"),
    ]:
        radius, prior, sigma = settings[name]
        problem = Problem(interval(-radius, radius), model=normal("x", sigma))
        for given, known in zip((None, "data", "parameter"), values, strict=False):
            case = f"{name}, σ = {sigma}, h = {h:g}, {test}, given {given}"
            if isinstance(known, str):
                arguments = (name, sigma, h, test, given)
                known = Computed(known, inequalities.weinstein, *arguments)
            options = {"given": given, "test": test, "h": h, "s": 0.5}
            figure = deferred("bound", bounds.weinstein, problem, prior, **options)
            yield Row(case, known, figure, "the limit h → 0", 1e-6, -1)


def threshold() -> Iterator[Row]:
    """A tone of uniform frequency in ±250 Hz, in 32 samples at 1 kHz: the RMSE in Hz"""

    def at(decibels):
        amplitude = 10 ** (decibels / 20)
        times = np.arange(32)[:, None] / 1000
        model = normal(lambda f: amplitude * np.exp(2j * pi * times * f))
        return Problem(interval(-250, 250), model=model)

    problem = at(-10)
    known = Computed("3.49", tone.cramer_rao)
    yield Row("−10 dB: Cramér-Rao", known, lambda: sqrt(problem.cramer_rao(0)))
    known = Computed("29.0", tone.weiss_weinstein)
    figure = deferred("rmse", bounds.weiss_weinstein, problem, 1, s=0.5)
    yield Row("−10 dB: Weiss-Weinstein, s = ½", known, figure, side=-1)
    known = Computed("40.37", tone.ziv_zakai)
    figure = deferred("rmse", bounds.ziv_zakai, problem, 1)
    yield Row("−10 dB: Ziv-Zakai", known, figure, side=-1)
    known = Computed("102.8", tone.bayes_risk)
    figure = deferred("rmse", bounds.bayes_risk, problem, 1)
    yield Row("−10 dB: Bayes risk, sampled", known, figure, tol=1e-2)
    for decibels, digits in [(-15, "110.642"), (-10, "59.8232"), (-5, "5.0318")]:
        known = Computed(digits, tone.overlap, decibels)
        figure = deferred("rmse", bounds.overlap, at(decibels), 1)
        yield Row(f"−{-decibels} dB: overlap", known, figure, side=-1)


def overlap_bounds() -> Iterator[Row]:
    """The overlap bound of a given prior"""
    yield from with_prior(
        "normal mean, uniform in ±1",
        normal_mean(LINE),
        1,
        tol=1e-9,
        overlap=Computed("0.246867287834", overlaps.uniform_normal_mean),
    )
    yield from with_prior(
        "normal mean, prior N(0, 1)",
        normal_mean(interval(-9, 9)),
        stats.norm(),
        "the Bayes risk",
        tol=1e-9,
        overlap=1 / 2,
    )
    yield from with_prior(
        "proportion, n = 5, uniform",
        Problem(UNIT, model=bernoulli("x"), n=5),
        1,
        "the Bayes risk",
        tol=1e-8,
        overlap=1 / 42,
    )
    yield from with_prior(
        "exp(x − data) on data > x, n = 10, uniform",
        Problem(UNIT, model=MOVING_EDGE, n=10),
        1,
        tol=2e-2,
        overlap=Computed("0.004000", overlaps.moving_edge),
    )


def coherent_state(x, levels):
    """The ket of amplitude x/2, which has the overlaps of a normal mean x."""
    k = np.arange(levels)[:, None]
    return np.exp(-(x**2) / 8) * (x / 2) ** k / np.sqrt(special.factorial(k))


def best_overlap_bounds() -> Iterator[Row]:
    """The overlap bound of the best prior

    For a normal mean in few dimensions, `minimax` passes this bound with an exact Bayes
    risk. So those rows use coherent states, which have the same overlaps.
    """
    for r, digits in [
        (0.5, "0.194700"),
        (1, "0.390150"),
        (2, "0.60520"),
        (4, "0.79694"),
    ]:
        model = quantum(lambda x: coherent_state(x, 32))
        yield from worst_case(
            f"coherent state of amplitude x/2, x in ±{r}",
            Problem(interval(-r, r), model=model),
            minimax=Computed(digits, overlaps.best_on_interval, r),
        )

    def two_modes(x, y):
        return (coherent_state(x, 12)[:, None] * coherent_state(y, 12)).reshape(144, -1)

    yield from worst_case(
        "two such states, (x, y) in the unit disc",
        Problem(DISC, model=quantum(two_modes), target="all"),
        minimax=Computed("0.626817", overlaps.best_on_disc),
    )
    yield from worst_case(
        "normal mean in (−1, 1)⁴",
        normal_mean(fp.box(*[(-1, 1)] * 4)),
        minimax=Computed("1.56060", overlaps.best_on_cube, 4),
    )


def circles() -> Iterator[Row]:
    """A phase on a circle, whose error is the chord: the bound"""
    circle = fp.circle(-pi, pi)
    yield from worst_case(
        "F = 2, n = 5", Problem(circle, 2, n=5), "1/(nF + 1)", solve=1 / 11
    )
    for sigma, overlap, minimax in [
        (1, "0.626817", "0.654851"),
        (0.3, "0.0850482", "0.0955313"),
    ]:
        problem = Problem(circle, model=normal("[cos(x), sin(x)]", sigma))
        case = f"normal mean (cos x, sin x), σ = {sigma}"
        known = Computed(overlap, overlaps.on_circle, sigma)
        yield from with_prior(f"{case}, uniform", problem, 1, overlap=known)
        known = Computed(minimax, minimax_risks.on_circle, sigma)
        yield from worst_case(case, problem, minimax=known)
    for n in (1, 10):
        problem = Problem(circle, model=quantum("[1, exp(1j*x)] / sqrt(2)"), n=n)
        case = f"ket (1, exp(ix))/√2, n = {n}"
        yield from worst_case(case, problem, "1/(n + 1)", minimax=1 / (n + 1))


def likelihood_risk(problem, field="value") -> float:
    estimator = fp.estimators.maximum_likelihood(problem)
    return getattr(fp.risk(problem, estimator), field)


def estimators() -> Iterator[Row]:
    """The worst risk of maximum likelihood"""
    yield Row(
        "normal mean in ±1, simulated",
        1 - 2 * stats.norm.pdf(1),
        partial(likelihood_risk, normal_mean(LINE)),
        "1 − 2φ(1)",
        1e-2,
    )
    photon = bernoulli("(1 + 0.9 * cos(x)) / 2")
    yield Row(
        "the tutorial's interferometer, n = 1000, summed: the RMSE",
        Computed("0.110636", interferometer.worst_rmse),
        partial(likelihood_risk, Problem(interval(0, pi), model=photon, n=1e3), "rmse"),
    )


# The real experiments on which maximum likelihood is held against `minimax`.
GAPS = ("two_sources", "arrival", "tone", "beacons_in_line")
TABLES = (
    one_parameter,
    several_parameters,
    curves,
    information,
    best_bounds,
    minimax_in_several_dimensions,
    priors,
    weinstein_bounds,
    threshold,
    overlap_bounds,
    best_overlap_bounds,
    circles,
    estimators,
)
REFUSALS = {
    "`solve` for the density exp(x − data) on data > x": lambda: fp.solve(
        Problem(UNIT, model=MOVING_EDGE)
    ),
    "`van_trees` for a prior that jumps": lambda: bounds.van_trees(
        Problem(LINE, 1), "abs(x) < 0.1"
    ),
    "F = [[1, 2], [2, 1]]": lambda: Problem(SQUARE, [[1, 2], [2, 1]]),
    "a state that is not Hermitian": lambda: Problem(
        UNIT, model=quantum("[[0.5, x/2], [0, 0.5]]")
    ),
    "the state diag(1.2, −0.2)": lambda: Problem(
        UNIT, model=quantum("diag(1.2, -0.2)")
    ),
    "probabilities that sum to 1.1": lambda: Problem(
        UNIT, model=categorical("[x, 1.1 - x]")
    ),
    "a negative rate": lambda: Problem(LINE, model=poisson("x")),
}
