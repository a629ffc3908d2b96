"""From the arguments as typed to a problem."""

from functools import reduce
from operator import mul

import numpy as np

import femprior as fp
from femprior.arrays import Array
from femprior.cli.options import Shared
from femprior.errors import InputError
from femprior.fields.formula import Formula

# More values of n than this are a slip of the keyboard.
MAX_COUNT = 10_000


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
    factors = [read_range(text) for text in shared.box or ()]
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


def read_range(text: str) -> "fp.Domain":
    name, _, ends = text.rpartition("=")
    if ends.count(":") != 1:
        raise InputError(
            f"--box is {text!r}, not [NAME=]LO:HI. "
            "Write it like --box -1:1 or --box angle=0:pi."
        )
    pair = [number(end, f"--box {text}") for end in ends.split(":")]
    return fp.box(**{name.strip(): pair}) if name else fp.box(pair)


def read_counts(text: str) -> Array:
    """The values of n in a list "1,10,100" or a log-spaced range "LO:HI:COUNT"."""
    if ":" not in text:
        return np.array([number(part, "-n") for part in text.split(",")])
    parts = [number(part, "-n") for part in text.split(":")]
    if (
        len(parts) != 3
        or not 0 < parts[0] <= parts[1] < np.inf
        or parts[2] not in range(1, MAX_COUNT + 1)
    ):
        raise InputError(
            f"-n is {text!r}, not LO:HI:COUNT with 0 < LO <= HI and a whole COUNT from "
            f"1 to {MAX_COUNT:,}. "
            "Write it like -n 1:1e6:25."
        )
    low, high, count = parts
    # Rounding turns 99.99999999999999 back into 100.
    return np.array([float(f"{n:.15g}") for n in np.geomspace(low, high, int(count))])


def number(text: str, what: str) -> float:
    """A real number, which may be written as a formula such as "-pi/2"."""
    value = Formula(text, (), what=what).constant
    if value is None or value.ndim or np.iscomplexobj(value):
        raise InputError(
            f"{what} has {text!r} where one real number belongs. "
            "Write it like 1.5 or -pi/2."
        )
    return float(value)
