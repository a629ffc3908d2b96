"""The --model option: a formula such as "poisson([x + 1, 2*y])", or file.py:name."""

import runpy
import sys
import traceback
from functools import reduce
from inspect import signature
from operator import add
from pathlib import Path

from femprior import models
from femprior.errors import InputError
from femprior.fields.formula import Call, calls

KINDS = ("normal", "poisson", "bernoulli", "categorical", "density", "quantum")


def read_model(text: str) -> models.Model:
    file, _, name = text.rpartition(":")
    if file.lower().endswith(".py"):
        return from_file(Path(file).expanduser(), name)
    if text.lower().endswith(".py"):
        raise InputError(
            f"--model names the file {text} but no model in it. "
            f"Write --model {text}:name."
        )
    return reduce(add, map(from_call, calls(text, KINDS, what="--model")))


def from_call(call: Call) -> models.Model:
    """The model of one call. Its arguments stay text, which models take as formulas."""
    make = getattr(models, call.name)
    try:
        signature(make).bind(*call.arguments, **call.keywords)
    except TypeError as error:
        usage = ", ".join(signature(make).parameters)
        raise InputError(
            f"--model calls {call.name} wrongly: {error}. It takes {usage}."
        ) from None
    return make(*call.arguments, **call.keywords)


def from_file(file: Path, name: str) -> models.Model:
    """Run the user's file, as an import would, and take the model of this name."""
    if not file.is_file():
        raise InputError(
            f"--model names the file {file}, which does not exist. Check the path."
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
    found = [key for key, value in variables.items() if isinstance(value, models.Model)]
    if name not in found:
        remedy = f"Add a line like {name} = fp.models.poisson(rates)"
        if found:
            remedy = f"Choose from {', '.join(found)}"
        raise InputError(f"{file} has no model named {name!r}. {remedy}.")
    return variables[name]
