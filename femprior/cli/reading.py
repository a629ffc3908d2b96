"""From the arguments as typed to a problem."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from inspect import Parameter, Signature
from keyword import iskeyword
from operator import mul
from typing import Any

import numpy as np

import femprior as fp
from femprior.cli.options import Shared
from femprior.errors import InputError
from femprior.fields.formula import Formula
from femprior.fields.syntax import TOKEN, normalised

# More values than this are a slip of the keyboard.
MAX_COUNT = 10_000
# The options in which --vary replaces its name.
FORMULAS = ("box", "circle", "fisher", "model", "target", "direction", "metric")


def read_problem(shared: Shared, n: float) -> "fp.Problem":
    if (shared.fisher is None) == (shared.model is None):
        raise InputError(
            'Give either --fisher or --model, such as --fisher "1 + x^2" '
            'or --model "poisson(x)".'
        )
    model = None
    if shared.model is not None:
        from femprior.cli.model import read_model

        model = read_model(shared.model)
    targets = shared.target
    return fp.Problem(
        read_domain(shared),
        shared.fisher,
        model=model,
        n=n,
        target=targets[0] if targets and len(targets) == 1 else targets,
        direction=shared.direction,
        metric=shared.metric,
        names=shared.names,
    )


def read_domain(shared: Shared) -> "fp.Domain":
    """The mesh, times the ranges and circles in the order in which they were typed."""
    texts = {"--box": iter(shared.box or ()), "--circle": iter(shared.circle or ())}
    # typer keeps the order within each option only, so the typed words are read again.
    flags = [word.partition("=")[0] for word in shared.context.obj]
    factors = [
        read_range(flag, next(texts[flag], "")) for flag in flags if flag in texts
    ]
    if shared.mesh is not None:
        mesh = fp.read_mesh(shared.mesh, group=shared.group, merge=not shared.no_merge)
        factors.insert(0, mesh)
    elif not factors:
        raise InputError(
            "There is no parameter space. "
            "Give a mesh file, or --box LO:HI for each parameter."
        )
    elif shared.group is not None or shared.no_merge:
        raise InputError(
            "--group and --no-merge apply to a mesh file. Give one, or leave them out."
        )
    return reduce(mul, factors)


def read_range(flag: str, text: str) -> "fp.Domain":
    name, _, ends = text.rpartition("=")
    if ends.count(":") != 1:
        raise InputError(
            f"{flag} is {text!r}, not [NAME=]LO:HI. "
            f"Write it like {flag} -1:1 or {flag} angle=0:2*pi."
        )
    low, high = (number(end, f"{flag} {text}") for end in ends.split(":"))
    if flag == "--box":
        return fp.box(**{name.strip(): (low, high)}) if name else fp.interval(low, high)
    return fp.circle(**{name.strip(): (low, high)}) if name else fp.circle(low, high)


def read_prior(text: str) -> "str | fp.Result":
    return fp.load(text) if text.lower().endswith(".npz") else text


def read_values(text: str, what: str, *, log: bool) -> list[float]:
    """The values of a list "1,10,100" or a range "LO:HI:COUNT"."""
    if ":" not in text:
        return [number(part, what) for part in text.split(",")]
    log |= text.endswith(":log")
    parts = [number(part, what) for part in text.removesuffix(":log").split(":")]
    if (
        len(parts) != 3
        or not (0 if log else -np.inf) < parts[0] <= parts[1] < np.inf
        or parts[2] not in range(1, MAX_COUNT + 1)
    ):
        raise InputError(
            f"{what} has {text!r}, not LO:HI:COUNT with {'0 < ' * log}LO <= HI and a "
            f"whole COUNT from 1 to {MAX_COUNT:,}. Write it like 1:100:25."
        )
    values = (np.geomspace if log else np.linspace)(parts[0], parts[1], int(parts[2]))
    # Rounding turns 99.99999999999999 back into 100.
    return [float(f"{value:.15g}") for value in values]


def read_design(shared: Shared, n: str, name: str) -> Callable[[float], "fp.Problem"]:
    """The function from the value of a name in the formulas to the problem."""

    def make(value: float) -> "fp.Problem":
        filled = {key: with_value(text, name, value) for key, text in typed.items()}
        count = number(filled.pop("n"), "-n")
        problem = read_problem(replace(shared, **filled), count)
        if name in problem.names:
            raise InputError(f"{name!r} is a parameter. Give --vary another name.")
        return problem

    if not name.isidentifier() or iskeyword(name):
        raise InputError(
            f"--vary needs a name, and has {name!r}. Write it like --vary gain=1:5:9."
        )
    typed = {key: getattr(shared, key) for key in FORMULAS} | {"n": n}
    if all(with_value(text, name, 0) == text for text in typed.values()):
        raise InputError(
            f"--vary names {name!r}, but no formula uses it. Check its spelling."
        )
    # A sweep names its values after the argument of this function.
    argument = Parameter(name, Parameter.POSITIONAL_ONLY)
    make.__signature__ = Signature([argument])  # type: ignore[attr-defined]
    return make


def with_value(text: Any, name: str, value: float) -> Any:
    """A formula, or a list of them, with a number in place of a name."""
    if isinstance(text, list):
        return [with_value(entry, name, value) for entry in text]
    if text is None or ".py:" in text.lower():
        return text

    def replaced(token: re.Match[str]) -> str:
        # A keyword, or a function that is called, may have the same name.
        is_other = re.match(r"\s*(\(|=[^=])", text[token.end() :])
        return (
            f"({value!r})"
            if normalised(token[0]) == normalised(name) and not is_other
            else token[0]
        )

    return TOKEN.sub(replaced, text)


def number(text: str, what: str) -> float:
    """A real number, which may be written as a formula such as "-pi/2"."""
    value = Formula(text, (), what=what).constant
    if value is None or value.ndim or np.iscomplexobj(value):
        raise InputError(
            f"{what} has {text!r} where one real number belongs. "
            "Write it like 1.5 or -pi/2."
        )
    return float(value)
