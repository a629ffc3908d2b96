"""What each command does: read the problem, call the library, save and print."""

import math
import warnings
from pathlib import Path
from typing import Any

import femprior as fp
from femprior.cli import saving, writing
from femprior.cli.options import Shared
from femprior.cli.progress import working
from femprior.cli.reading import read_counts, read_problem
from femprior.cli.writing import show
from femprior.storage.table import write_csv


def bound(shared: Shared, method: str, n: float, **options: Any) -> None:
    saving.check_files(shared)
    with working():
        problem = read_problem(shared, n)
        result = getattr(fp, method)(problem, **shared.tolerance, **options)
        saving.save_files(result, shared.output, shared.plot)
    show(result, writing.print_result, shared.json, shared.output, shared.plot)


def sweep(shared: Shared, method: str, counts: str, jobs: int) -> None:
    from femprior.cli.workers import processes  # multiprocessing is slow to load

    saving.check_files(shared, table=True)
    n = read_counts(counts)
    with working(), processes(jobs, len(n)) as executor:
        problem = read_problem(shared, n[0])
        study = fp.sweep(
            problem,
            n=n,
            method=getattr(fp, method),
            executor=executor,
            **shared.tolerance,
        )
        saving.save_files(study, shared.output, shared.plot)
    show(study, writing.print_sweep, shared.json, shared.output, shared.plot)


def sample_size(shared: Shared, method: str | None, n: float, rmse: float) -> None:
    """The files hold the result at that n; a .csv file holds the answer alone."""
    from femprior.studies.sample_size import ruled_out  # it loads every method

    saving.check_files(shared)
    is_table = shared.output is not None and shared.output.suffix.lower() == ".csv"
    table = shared.output if is_table else None
    output = None if table else shared.output
    with working():
        problem = read_problem(shared, n)
        solver = None if method is None else getattr(fp, method)
        n, result, _ = ruled_out(problem, rmse, solver, shared.tolerance)
        if table:
            target = ", ".join(problem.target_names)
            write_csv(table, {"target": [target], "rmse": [rmse], "n": [n]})
        if math.isfinite(n) and (output or shared.plot):
            saving.save_files(result, output, shared.plot)
        elif output or shared.plot:
            warnings.warn(
                "No n is enough, so there is no prior to save or to draw.", stacklevel=1
            )
    if shared.json:
        answer = {"n": n, "rmse": rmse, "finite": math.isfinite(n)}
        about = {"method": result.method, "targets": problem.target_names}
        return writing.print_json(about | answer)
    writing.print_sample_size(n, rmse, result)
    saved = (output, shared.plot) if math.isfinite(n) else ()
    return writing.print_saved(table, *saved)


def compare(shared: Shared, n: float, prior: str) -> None:
    saving.check_files(shared, table=True)
    with working():
        problem = read_problem(shared, n)
        given = fp.load(prior) if prior.lower().endswith(".npz") else prior
        comparison = fp.compare(problem, given, **shared.tolerance)
        saving.save_files(comparison, shared.output, shared.plot)
    show(comparison, print, shared.json, shared.output, shared.plot)


def verify(shared: Shared, n: float, path: Path) -> None:
    if shared.output or shared.plot or shared.tol is not None:
        raise fp.InputError("verify only prints. Leave out -o, --plot and --tol.")
    with working():
        result = fp.load(path)
        problem = read_problem(shared, n)
        bound = fp.verify(problem, result)
    if shared.json:
        answer = {"method": "verify", "targets": problem.target_names, "n": problem.n}
        numbers = {"bound": bound, "rmse": math.sqrt(bound)}
        saved = {"saved_bound": result.bound, "saved_n": result.n}
        return writing.print_json(answer | numbers | saved)
    return writing.print_verified(bound, problem.n, problem.target_names, result)


def info(path: Path, group: str | None, merge: bool, json: bool) -> None:
    if path.suffix.lower() == ".npz":
        return show(fp.load(path), writing.print_result, json)
    with working():
        facts = fp.read_mesh(path, group=group, merge=merge).info()
    return (writing.print_json if json else writing.print_info)(facts)


def plot(path: Path, picture: Path) -> None:
    saving.check_picture(picture)
    with working():
        saving.save_files(fp.load(path), None, picture)
    print(f"Saved {picture}.")
