"""The commands and their options. The library loads only when one of them runs."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import lazy_loader
import typer
from typer import Argument, Option

import femprior as fp
from femprior.cli.options import (
    EXPERIMENT,
    METHOD,
    Count,
    Group,
    Jobs,
    Json,
    NoMerge,
    Shared,
    option,
    with_shared,
)

if TYPE_CHECKING:
    from femprior.cli import run
else:
    run = lazy_loader.load("femprior.cli.run", suppress_warning=True)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog='Try: femprior solve --box 0:2 --fisher "x^2 / 8" -n 1e4 --plot prior.png',
)


Bound = StrEnum("Bound", "solve tighten minimax")
Method = StrEnum("Method", "solve tighten minimax maximum-likelihood")
Saved = Annotated[Path, Argument(metavar="RUN.npz", help="A result saved with -o.")]
PRIOR = option(
    EXPERIMENT, metavar="P", help="A formula (1 is uniform), or a saved .npz result."
)


def print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"femprior {fp.__version__}")
        raise typer.Exit


@app.callback()
def femprior(
    version: Annotated[
        bool,
        Option(
            "--version",
            callback=print_version,
            is_eager=True,
            help="Print the version and exit.",
        ),
    ] = False,
) -> None:
    """The error that no estimator can beat, and the prior that proves it."""


@app.command()
@with_shared
def solve(
    shared: Shared,
    n: Count = 1,
    order: Annotated[
        int | None, option(METHOD, metavar="K", help="The order of the elements.")
    ] = None,
    no_adapt: Annotated[
        bool, option(METHOD, "--no-adapt", help="Solve on exactly the given mesh.")
    ] = False,
    solver: Annotated[
        str, option(METHOD, metavar="auto|arpack", help="The eigensolver.")
    ] = "auto",
) -> None:
    """Bound the worst-case error, with the ground-state prior."""
    run.answer(shared, n, fp.solve, order=order, adapt=not no_adapt, solver=solver)


@app.command()
@with_shared
def tighten(shared: Shared, n: Count = 1) -> None:
    """Find the best prior and field: a higher bound, for more work."""
    run.answer(shared, n, fp.tighten)


@app.command()
@with_shared
def minimax(shared: Shared, n: Count = 1) -> None:
    """Find the highest bound for a model, and the values that are confused."""
    run.answer(shared, n, fp.minimax)


@app.command()
@with_shared
def risk(
    shared: Shared,
    n: Count = 1,
    estimator: Annotated[
        str,
        option(
            METHOD,
            metavar="E",
            help="Or posterior-mean, with --prior; minimax; or your own, file.py:name.",
        ),
    ] = "maximum-likelihood",
    prior: Annotated[str | None, PRIOR] = None,
    seed: Annotated[int, option(METHOD, metavar="S", help="Of the simulation.")] = 0,
    jobs: Jobs = 1,
) -> None:
    """Find the worst-case error of an actual estimator."""
    run.risk(shared, n, estimator, prior, seed, jobs)


@app.command()
@with_shared
def sweep(
    shared: Shared,
    n: Annotated[
        str | None,
        option(
            EXPERIMENT,
            "-n",
            metavar="LO:HI:COUNT",
            help="Log-spaced, or a list: 1,10,50. With --vary, one formula.",
        ),
    ] = None,
    vary: Annotated[
        str | None,
        option(
            EXPERIMENT,
            metavar="NAME=LO:HI:COUNT",
            help="Sweep a name in the formulas in place of n: evenly spaced, "
            "log-spaced with a final :log, or a list.",
        ),
    ] = None,
    method: Annotated[
        list[Method] | None,
        option(
            METHOD,
            metavar="M",
            help="solve (the default), tighten, minimax or maximum-likelihood; "
            "once for each curve.",
        ),
    ] = None,
    jobs: Jobs = 1,
) -> None:
    """Follow the error as n or a constant of the design changes."""
    run.sweep(shared, method or ["solve"], n, vary, jobs)


@app.command()
@with_shared
def sample_size(
    shared: Shared,
    rmse: Annotated[
        float,
        option(EXPERIMENT, metavar="R", help="The worst-case RMSE that is wanted."),
    ],
    # It is accepted as in the other commands, and ignored.
    n: Annotated[float, Option("-n", hidden=True)] = 1,
    method: Annotated[
        Bound | None,
        option(
            METHOD,
            metavar="solve|tighten|minimax",
            help="The bound to use. Default: minimax with a model, else tighten.",
        ),
    ] = None,
) -> None:
    """Find the number of observations below which an error is impossible."""
    run.sample_size(shared, method, n, rmse)


@app.command()
@with_shared
def compare(
    shared: Shared,
    prior: Annotated[str, PRIOR],
    n: Count = 1,
) -> None:
    """List every bound on the Bayes risk of a given prior."""
    run.compare(shared, n, prior)


@app.command()
@with_shared
def verify(
    shared: Shared,
    result: Saved,
    n: Count = 1,
) -> None:
    """Compute afresh the bound that a saved result proves for a problem."""
    run.verify(shared, n, result)


@app.command()
def info(
    mesh: Annotated[
        Path, Argument(metavar="MESH", help="A mesh file, or a saved .npz result.")
    ],
    group: Group = None,
    no_merge: NoMerge = False,
    json: Json = False,
) -> None:
    """Describe a mesh as femprior reads it."""
    run.info(mesh, group, not no_merge, json)


@app.command()
def plot(
    result: Saved,
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            "--plot",
            metavar="FILE",
            help="The picture. Default: RUN.png.",
        ),
    ] = None,
) -> None:
    """Draw a saved result."""
    run.plot(result, output or result.parent / f"{result.stem}.png")


@app.command()
def example(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="Leave out to list them.")
    ] = None,
) -> None:
    """Copy a sample mesh into the working folder."""
    from femprior.cli.examples import copy_sample, samples

    typer.echo("\n".join(samples()) if name is None else f"Saved {copy_sample(name)}.")
