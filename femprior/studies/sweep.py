"""`sweep`: the answers of some methods for a series of problems."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from itertools import chain, islice
from math import ceil, sqrt
from typing import Any, NamedTuple

import numpy as np

from femprior import progress
from femprior.bounds.checks import require_problem
from femprior.errors import ConvergenceWarning, InputError
from femprior.muting import muted
from femprior.parallel import mapped
from femprior.problem import Problem
from femprior.result import Answer
from femprior.studies.methods import Method, checked_answer, missed_tol, with_options
from femprior.studies.sweep_table import Sweep, label
from femprior.worst_case.solve import solve, solve_run

# Every answer is kept in memory.
MOST_VALUES = 100_000

# A position among the values, and what came of it: the answers by method, or an error.
Outcome = tuple[int, dict[str, Answer] | InputError]


class Task(NamedTuple):
    """The work for one value."""

    position: int
    problem: Problem
    methods: dict[str, partial[Answer]]


def sweep(
    make: Callable[[Any], Problem] | Problem,
    values: Iterable[Any] | None = None,
    *,
    method: Method | Mapping[str, Method] = solve,
    executor: Executor | None = None,
    n: Iterable[float] | None = None,
    **options: object,
) -> Sweep:
    """The bound, or any other answer, for each of several designs.

    Parameters
    ----------
    make : callable or Problem
        A function from a value to a problem; the name of its argument names the
        values. Or a problem, whose number of observations is then swept.
    values : iterable
        Numbers, names or any other objects, in any order.
    method : callable, or dict of them by name
        Any function from a problem to an `Answer`, such as `minimax`. If it
        requires an argument with the name of the values, it gets the value too.
    executor : concurrent.futures.Executor, optional
        A pool or cluster to which the problems are handed.
    n : iterable of float, optional
        Another name for `values`, when a problem is given.
    **options
        For each method, such as `tol`.

    Returns
    -------
    Sweep
        The answers, in the order of the values.

    Raises
    ------
    InputError
        If `make` or a method fails at some value. The other values are still computed,
        and the error holds them as `.sweep`. So does a KeyboardInterrupt.

    Warns
    -----
    ConvergenceWarning
        Once, if any values missed `tol`. Their bounds are still valid.

    Examples
    --------
    >>> import femprior as fp
    >>> def design(gain):
    ...     return fp.Problem(fp.interval(0, 1), fisher=gain**2, n=100)
    >>> fp.sweep(design, [1, 10]).rmse.round(3)
    array([0.085, 0.01 ])

    Where the information vanishes like x², the error falls like 1/√n and not 1/n.

    >>> problem = fp.Problem(fp.interval(0, 2), fisher="x^2 / 8")
    >>> round(fp.sweep(problem, n=[1e2, 1e4, 1e6]).rate, 2)
    -0.5
    """
    named: Any = method if isinstance(method, Mapping) and method else {"": method}
    if n is not None and (values is not None or callable(make)):
        raise InputError("n is given beside the values. Set it in the problem instead.")
    given = _listed(n if values is None else values)
    name = _swept_name(make)

    counts: dict[int, float] = {}
    answers: dict[int, dict[str, Answer]] = {}
    failures: dict[int, InputError] = {}

    def tasks() -> Iterator[Task]:
        """Each problem is made only when it is due: `make` may set up a simulator."""
        for i, value in enumerate(given):
            methods = {
                str(key): with_options(named[key], options, **{name: value})
                for key in named
            }
            try:
                problem = make(value) if callable(make) else make.replace(n=value)
                require_problem(problem)
            except Exception as error:
                failures[i] = _failure("making the problem", error)
            else:
                counts[i] = problem.n
                yield Task(i, problem, methods)

    def finished() -> Sweep:
        rows = [(given[i], counts[i], answers[i]) for i in sorted(answers)]
        return Sweep.of(name, *zip(*rows, strict=True))

    progress.report("sweeping", done=0, total=len(given))
    try:
        for i, outcome in _outcomes(tasks(), not callable(make), executor):
            if isinstance(outcome, InputError):
                failures[i] = outcome
            else:
                answers[i] = outcome
            place = f"{name} = {label(given[i])}"
            progress.report(place, done=len(answers), total=len(given))
        if failures:
            first = min(failures)
            message = f"At {name} = {label(given[first])}, {failures[first]}"
            raise InputError(message) from failures[first].__cause__
    except BaseException as error:
        vars(error)["sweep"] = finished() if answers else None
        if answers:
            error.add_note(f"Its .sweep holds the finished values.\n{finished()}")
        raise
    if missed := [i for i in answers if any(map(missed_tol, answers[i].values()))]:
        warnings.warn(
            f"{len(missed)} of {len(given)} values missed tol, the first at {name} = "
            f"{label(given[missed[0]])}. Their bounds are still valid.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return finished()


def _swept_name(make: object) -> str:
    if not callable(make):
        require_problem(make)
        return "n"
    try:
        return next(iter(inspect.signature(make).parameters), "value")
    except ValueError:  # some built-in functions have no signature
        return "value"


def _listed(values: Any) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values):
        values = [] if values is None else [values]
    given = list(islice(values, MOST_VALUES + 1))
    if not 0 < len(given) <= MOST_VALUES:
        raise InputError(
            f"The list of values is empty or passes the limit of {MOST_VALUES:,}. "
            "Give one such as np.geomspace(1, 1e6, 25)."
        )
    return given


def _failure(what: str, error: Exception) -> InputError:
    kind = "" if isinstance(error, InputError) else f" with {type(error).__name__}"
    failure = InputError(f"{what} failed{kind}: {error}")
    failure.__cause__ = error
    return failure


def _outcomes(
    tasks: Iterator[Task], over_n: bool, executor: Executor | None
) -> Iterator[Outcome]:
    """What comes of each task, as soon as that is known.

    A sweep over n goes in ascending runs, in which only the first `solve` starts from
    nothing. Runs of about √count keep many workers busy and repeat little work.
    """
    runs: Iterable[list[Task]] = ([task] for task in tasks)
    if over_n and (ordered := sorted(tasks, key=lambda task: task.problem.n)):
        length = len(ordered) if executor is None else ceil(sqrt(len(ordered)))
        runs = [ordered[k : k + length] for k in range(0, len(ordered), length)]
    # A worker must return a list. Here, each outcome is passed on as it comes.
    collect = iter if executor is None else list
    done = mapped(lambda run: collect(_run(run)), runs, executor)
    return chain.from_iterable(done)


def _run(run: list[Task]) -> Iterator[Outcome]:
    """The outcomes of some tasks in turn. Each method yields its column of answers."""
    columns: dict[str, Iterator[Answer]] = {}
    for k, (position, _, methods) in enumerate(run):
        if not columns:
            columns = {name: _column(name, run[k:]) for name in methods}
        answers = {}
        try:
            for name, column in columns.items():
                # One warning of the sweep stands for all, wherever they ran.
                with muted():
                    answers[name] = checked_answer(next(column))
        except Exception as error:
            columns = {}  # the next problem starts afresh
            yield position, _failure(name or "the method", error)
        else:
            yield position, answers


def _column(name: str, run: list[Task]) -> Iterator[Answer]:
    """One method's answers. In `solve`, neighbouring n share meshes and factors."""
    method = run[0].methods[name]
    if method.func is solve and len(run) > 1:
        counts = [task.problem.n for task in run]
        yield from solve_run(run[0].problem, counts, **method.keywords)
    else:
        yield from (task.methods[name](task.problem) for task in run)
