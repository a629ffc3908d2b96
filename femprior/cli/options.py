"""The options that the solving commands share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option


def option(panel: str, *flags: str, metavar: str = " ", help: str) -> Any:
    """An option in one panel of the help. A flag shows no value there."""
    return Option(*flags, metavar=metavar, help=help, rich_help_panel=panel)


# The panels of the help.
SPACE = "Parameter space"
EXPERIMENT = "Experiment"
ESTIMATE = "What is estimated"
METHOD = "Method"
OUTPUT = "Output"

Group = Annotated[
    str | None,
    option(SPACE, metavar="G", help="Use only this physical group of the mesh."),
]
NoMerge = Annotated[
    bool,
    option(SPACE, "--no-merge", help="Keep coincident nodes apart, as along a slit."),
]
Json = Annotated[
    bool, option(OUTPUT, "--json", help="Print one JSON object and nothing else.")
]
Count = Annotated[
    float, option(EXPERIMENT, "-n", metavar="N", help="The number of observations.")
]
Jobs = Annotated[int, option(METHOD, metavar="J", help="The number of processes.")]


@dataclass(frozen=True)
class Shared:
    """The problem as typed, but for n, and where the answer goes."""

    context: Context  # its `obj` holds the words as they were typed
    mesh: Annotated[
        Path | None, Argument(metavar="MESH", help="A mesh of the parameter space.")
    ] = None
    box: Annotated[
        list[str] | None,
        option(
            SPACE,
            metavar="[NAME=]LO:HI",
            help="A parameter's range; once for each, or to add to the mesh.",
        ),
    ] = None
    circle: Annotated[
        list[str] | None,
        option(
            SPACE, metavar="[NAME=]LO:HI", help="The same for a periodic parameter."
        ),
    ] = None
    group: Group = None
    no_merge: NoMerge = False
    names: Annotated[
        str | None,
        option(SPACE, metavar="A,B", help="The parameters' names. Default: x,y,z."),
    ] = None
    fisher: Annotated[
        str | None,
        option(
            EXPERIMENT,
            metavar="F",
            help="One observation's Fisher information, as a formula.",
        ),
    ] = None
    model: Annotated[
        str | None,
        option(
            EXPERIMENT,
            metavar="M",
            help='The experiment: "poisson(x + 1)", or file.py:name.',
        ),
    ] = None
    target: Annotated[
        list[str] | None,
        option(
            ESTIMATE,
            metavar="T",
            help='A formula to estimate; once for each, or "all".',
        ),
    ] = None
    direction: Annotated[
        str | None,
        option(
            METHOD, metavar="V", help='The field v: a formula, "gradient" or "natural".'
        ),
    ] = None
    metric: Annotated[
        str | None,
        option(
            METHOD,
            metavar="G",
            help='The metric of the invariant prior: a formula or "fisher".',
        ),
    ] = None
    tol: Annotated[
        float | None,
        option(METHOD, metavar="T", help="The bound's relative tolerance."),
    ] = None
    json: Json = False
    output: Annotated[
        Path | None,
        option(
            OUTPUT,
            "-o",
            "--output",
            metavar="FILE",
            help="Save a result as .npz or .vtu, a table as .csv.",
        ),
    ] = None
    plot: Annotated[
        Path | None,
        option(OUTPUT, metavar="FILE", help="Save a picture: .png, .pdf or .svg."),
    ] = None

    @property
    def tolerance(self) -> dict[str, Any]:
        """The keyword for `tol` if it was given: each method has its own default."""
        return {} if self.tol is None else {"tol": self.tol}


def with_shared(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter by the fields of `Shared`, for typer."""
    shared = signature(Shared).parameters

    @wraps(command)
    def run(**given: Any) -> None:
        command(Shared(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*shared.values(), *list(signature(command).parameters.values())[1:]]
    # A saved result is the first argument, since the mesh may be left out.
    parameters.sort(key=lambda parameter: parameter.name != "result")
    keywords = [p.replace(kind=Parameter.KEYWORD_ONLY) for p in parameters]
    run.__signature__ = Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
