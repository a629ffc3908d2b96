"""The --model option, and the user's own files that it and --estimator name."""

import runpy
import sys
import traceback
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

from femprior import models
from femprior.errors import InputError
from femprior.fields.syntax import Postfix, evaluate, parse

KINDS = ("normal", "poisson", "bernoulli", "categorical", "density", "quantum")


def read_model(text: str) -> models.Model:
    """The model of file.py:name, or of a formula like "3 * poisson(x) + normal(y)"."""
    if names_file(text):
        return from_file(text, "model", lambda value: isinstance(value, models.Model))
    model = evaluate(parse(text, "--model"), _combined)
    if not isinstance(model, models.Model):
        raise InputError(
            f"--model is {text[:60]!r}, but must call one of {', '.join(KINDS)}. "
            "Such calls may be added, and multiplied by a whole number."
        )
    return model


def _combined(term: Postfix, *parts: Any) -> models.Model | Postfix:
    """The model that a term of the formula makes, or else the term itself."""
    match term.kind, term.text, parts:
        case "call", name, _ if name in KINDS and all(
            type(p) is Postfix for p in parts
        ):
            return _called(name, parts)
        case "operator", "+", (models.Model() as first, models.Model() as second):
            return first + second
        case "operator", "*", (Postfix("number", count), models.Model() as model):
            if count.replace(".", "", 1).isdecimal():
                return model * float(count)
    return term


def _called(name: str, parts: tuple[Postfix, ...]) -> models.Model:
    """The model of one call. Its arguments stay text, which models take as formulas."""
    make = getattr(models, name)
    arguments = [part.source for part in parts if part.kind != "keyword"]
    keywords = {part.text: part.source for part in parts if part.kind == "keyword"}
    try:
        signature(make).bind(*arguments, **keywords)
    except TypeError as error:
        usage = ", ".join(signature(make).parameters)
        raise InputError(
            f"--model calls {name} wrongly: {error}. It takes {usage}."
        ) from None
    return make(*arguments, **keywords)


def names_file(text: str) -> bool:
    return text.lower().endswith(".py") or ".py:" in text.lower()


def from_file(text: str, what: str, fits: Callable[[object], bool]) -> Any:
    """Run the file of "file.py:name", as an import would, and take what is named."""
    if text.lower().endswith(".py"):
        raise InputError(
            f"--{what} names the file {text} but no {what} in it. "
            f"Write --{what} {text}:name."
        )
    path, _, name = text.rpartition(":")
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(
            f"--{what} names the file {file}, which does not exist. Check the path."
        )
    sys.path.append(str(file.resolve().parent))  # for the modules beside it
    try:
        variables = runpy.run_path(str(file), run_name="femprior_model")
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(file)
        ]
        place = f" at line {lines[-1]}" if lines else ""
        raise InputError(
            f"{file} failed{place} with {type(error).__name__}: {error}"
        ) from None
    found = [key for key, value in variables.items() if fits(value)]
    if name not in found:
        remedy = f"Choose from {', '.join(found)}" if found else "Define it there"
        raise InputError(f"{file} has no {what} named {name!r}. {remedy}.")
    return variables[name]
