"""`sweep`: the answers of some methods for a series of problems."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from femprior.studies.sweep_table import Row, Sweep, label
from femprior.worst_case.solve import solve, solve_run

# Every answer is kept in memory.
MOST_VALUES = 100_000


class Task(NamedTuple):
    """One problem of a sweep."""

    position: int  # among the values
    place: str  # such as "wait = 3"
    problem: Problem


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
        Any function from a problem to an `Answer`, such as `minimax`.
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
    methods = {name: with_options(each, options) for name, each in named.items()}
    if n is not None and (values is not None or callable(make)):
        raise InputError("n is given beside the values. Set it in the problem instead.")
    given = _listed(n if values is None else values)
    failures: list[InputError] = []
    if callable(make):
        name = next(iter(inspect.signature(make).parameters), "value")
        runs = [[task] for task in _made(make, name, given, failures)]
    else:
        name = "n"
        runs = _runs_in_n(make, given, executor is not None)

    rows: dict[int, Row] = {}
    progress.report("sweeping", done=0, total=len(given))
    try:
        for task, outcome in _outcomes(methods, runs, executor):
            if isinstance(outcome, InputError):
                failures.append(outcome)
            else:
                rows[task.position] = Row(given[task.position], task.problem.n, outcome)
            progress.report(task.place, done=len(rows), total=len(given))
        if failures:
            raise failures[0]
    except BaseException as error:
        finished = Sweep(name, [rows[i] for i in sorted(rows)]) if rows else None
        error.sweep = finished  # type: ignore[attr-defined]
        if finished:
            error.add_note(
                f"This error's .sweep holds the finished values.\n{finished}"
            )
        raise
    found = Sweep(name, [rows[i] for i in sorted(rows)])
    missed = [row for row in found.rows if any(map(missed_tol, row.answers.values()))]
    if missed:
        warnings.warn(
            f"{len(missed)} of {len(rows)} values missed tol, the first at {name} = "
            f"{label(missed[0].value)}. Their bounds are still valid.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return found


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


def _failure(who: str, place: str, error: Exception) -> InputError:
    kind = "" if isinstance(error, InputError) else f" with {type(error).__name__}"
    failure = InputError(f"{who} failed at {place}{kind}: {error}")
    failure.__cause__ = error
    return failure


def _made(
    make: Callable[[Any], Problem],
    name: str,
    values: Sequence[Any],
    failures: list[InputError],
) -> Iterator[Task]:
    """The problems that can be made. The errors of the others are added to a list."""
    for position, value in enumerate(values):
        place = f"{name} = {label(value)}"
        try:
            problem = make(value)
            require_problem(problem)
        except Exception as error:
            failures.append(_failure("Making the problem", place, error))
        else:
            yield Task(position, place, problem)


def _runs_in_n(problem: Problem, counts: list[Any], parallel: bool) -> list[list[Task]]:
    """Runs of ascending n, in which only the first `solve` starts from nothing.

    Runs of about √count values keep many workers busy and repeat little work.
    """
    require_problem(problem)
    problems = [problem.replace(n=n) for n in counts]
    tasks = [Task(i, f"n = {each.n:.6g}", each) for i, each in enumerate(problems)]
    tasks.sort(key=lambda task: task.problem.n)
    length = ceil(sqrt(len(tasks))) if parallel else len(tasks)
    return [tasks[i : i + length] for i in range(0, len(tasks), length)]


Outcome = dict[str, Answer] | InputError


def _outcomes(
    methods: dict[str, partial[Answer]],
    runs: list[list[Task]],
    executor: Executor | None,
) -> Iterator[tuple[Task, Outcome]]:
    """Each task with what came of it, as soon as that is known."""
    finish = iter if executor is None else list
    done = mapped(lambda run: finish(_run(methods, run)), runs, executor)
    return zip(chain(*runs), chain.from_iterable(done), strict=True)


def _run(methods: dict[str, partial[Answer]], run: list[Task]) -> Iterator[Outcome]:
    """For each task of a run, the answers by method, or the error that ended it."""
    problems = [task.problem for task in run]
    columns = {name: _column(method, problems) for name, method in methods.items()}
    for done, task in enumerate(run, 1):
        answers = {}
        try:
            for name, column in columns.items():
                # One warning of the sweep stands for all, wherever they ran.
                with muted():
                    answers[name] = checked_answer(next(column))
        except Exception as error:
            yield _failure(name or "The method", task.place, error)
            columns = {key: _column(methods[key], problems[done:]) for key in methods}
        else:
            yield answers


def _column(method: partial[Answer], problems: list[Problem]) -> Iterator[Answer]:
    """One method's answers. In `solve`, neighbouring n share meshes and factors."""
    if method.func is solve and len(problems) > 1:
        yield from solve_run(problems[0], [p.n for p in problems], **method.keywords)
    else:
        yield from map(method, problems)
