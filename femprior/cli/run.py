"""What each command does: read the problem, call the library, save and print."""

import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import femprior as fp
from femprior.cli import saving, writing
from femprior.cli.options import Shared
from femprior.cli.progress import working
from femprior.cli.reading import read_design, read_prior, read_problem, read_values
from femprior.progress import BestBound, watching
from femprior.storage.table import write_csv


def answer(
    shared: Shared, n: float, method: Callable, *, table: bool = False, **options: Any
) -> None:
    """Run a method on the problem. After Ctrl-C, print its best bound so far."""
    saving.check_files(shared, table)
    best = BestBound(None)
    try:
        with working():
            problem = read_problem(shared, n)
            with watching(problem) as best:
                found = method(problem, **shared.tolerance, **options)
            saving.save_files(found, shared.output, shared.plot)
    except KeyboardInterrupt:
        if best.bound:
            writing.print_bound(shared.json, "interrupted", problem, best.bound)
        raise
    writing.show(found, shared.json, shared.output, shared.plot)


def compare(shared: Shared, n: float, prior: str) -> None:
    answer(shared, n, fp.compare, table=True, prior=read_prior(prior))


def risk(
    shared: Shared, n: float, name: str, prior: str | None, seed: int, jobs: int
) -> None:
    from femprior.cli.workers import processes  # multiprocessing is slow to load

    if shared.output:
        raise fp.InputError("risk saves only a picture. Use --json in place of -o.")
    if prior is not None and name != "posterior-mean":
        raise fp.InputError(
            f"The estimator {name} takes no prior. "
            "Add --estimator posterior-mean, or leave --prior out."
        )
    with processes(jobs, jobs) as executor:
        answer(shared, n, _risk, name=name, prior=prior, seed=seed, executor=executor)


def _risk(
    problem: "fp.Problem",
    name: str = "maximum-likelihood",
    prior: str | None = None,
    **options: Any,
) -> "fp.Answer":
    """The risk of the estimator that --estimator names."""
    from femprior.cli.model import from_file, names_file

    if name == "maximum-likelihood":
        estimator = fp.estimators.maximum_likelihood(problem)
    elif name == "posterior-mean":
        estimator = fp.estimators.posterior_mean(problem, read_prior(prior or "1"))
    elif name == "minimax":
        estimator = fp.estimators.posterior_mean(problem, fp.minimax(problem))
    elif names_file(name):
        estimator = from_file(name, "estimator", callable)
    else:
        raise fp.InputError(
            f"--estimator is {name!r}. Give maximum-likelihood, posterior-mean, "
            "minimax, or file.py:name for a function of your own."
        )
    return fp.risk(problem, estimator, **options)


def sweep(
    shared: Shared, names: Sequence[str], n: str | None, vary: str | None, jobs: int
) -> None:
    """After an error or Ctrl-C, the finished values are still printed and saved."""
    from femprior.cli.workers import processes

    saving.check_files(shared, table=True)
    name, _, text = (vary or f"n={n or ''}").partition("=")
    if not text:
        raise fp.InputError(
            "Give the values to sweep: -n 1:1e6:25, or --vary a=0:1:11."
        )
    values = read_values(text, "--vary" if vary else "-n", log=not vary)
    methods = {
        str(key): _risk if key == "maximum-likelihood" else getattr(fp, key)
        for key in names
    }
    found = None
    try:
        with working(), processes(jobs, len(values)) as executor:
            make = (
                read_design(shared, n or "1", name) if vary else read_problem(shared, 1)
            )
            method = methods if len(methods) > 1 else methods[names[0]]
            found = fp.sweep(
                make, values, method=method, executor=executor, **shared.tolerance
            )
    except BaseException as error:
        found = getattr(error, "sweep", None)
        raise
    finally:
        if found:
            saving.save_files(found, shared.output, shared.plot)
            writing.show(found, shared.json, shared.output, shared.plot)


def sample_size(shared: Shared, method: str | None, n: float, rmse: float) -> None:
    """The files hold the result at that n; a .csv file holds the answer alone."""
    from femprior.studies.sample_size import ruled_out  # it loads every method

    saving.check_files(shared)
    table = shared.output if f"{shared.output}".lower().endswith(".csv") else None
    files = (None if table else shared.output, shared.plot)
    with working():
        problem = read_problem(shared, n)
        solver = None if method is None else getattr(fp, method)
        n, result, *_ = ruled_out(problem, rmse, solver, shared.tolerance)
        if table:
            write_csv(table, {"target": [result.estimated], "rmse": [rmse], "n": [n]})
        if n == math.inf and any(files):
            message = "No n is enough, so there is no prior to save or to draw."
            warnings.warn(message, stacklevel=1)
            files = (None, None)
        saving.save_files(result, *files)
    if shared.json:
        about = {"method": result.method, "targets": result.targets}
        writing.print_json(about | {"n": n, "rmse": rmse, "finite": n < math.inf})
    else:
        writing.print_sample_size(n, rmse, result)
        writing.print_saved(table, *files)


def verify(shared: Shared, n: float, path: Path) -> None:
    if shared.output or shared.plot or shared.tolerance:
        raise fp.InputError("verify only prints. Leave out -o, --plot and --tol.")
    with working():
        result = fp.load(path)
        problem = read_problem(shared, n)
        bound = fp.verify(problem, result)
    writing.print_bound(shared.json, "verify", problem, bound, result)


def info(path: Path, group: str | None, merge: bool, json: bool) -> None:
    if path.suffix.lower() == ".npz":
        return writing.show(fp.load(path), json)
    with working():
        facts = fp.read_mesh(path, group=group, merge=merge).info()
    return (writing.print_json if json else writing.print_info)(facts)


def plot(path: Path, picture: Path) -> None:
    saving.check_picture(picture)
    with working():
        saving.save_files(fp.load(path), None, picture)
    print(f"Saved {picture}.")
