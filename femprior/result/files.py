"""The saved form of a result. docs/results.md describes the format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.certificate.proof import Proof
from femprior.distributions import Distribution, Profile
from femprior.errors import InputError
from femprior.storage.archive import Unpacker, pack
from femprior.storage.atomic import PathLike
from femprior.storage.container import NONNEGATIVE, Folder, read_arrays, write_arrays
from femprior.storage.export import MESH_FORMATS

FORMAT = 2
# The NumPy kind of each plain attribute: text, float, boolean or integer.
REQUIRED = {
    "method": "U",
    "bound": "f",
    "discretization_error": "f",
    "converged": "b",
    "unknowns": "i",
    "solver": "U",
    "n": "f",
    "names": "U",
    "targets": "U",
}
OPTIONAL = {
    "energy": "f",
    "terms": "f",
    "ceiling": "f",
    "upper": "f",
    "matrix": "f",
    "ties": "f",
    "order": "i",
    "hint": "U",
}
# The shapes of those that are not scalars. None is any length.
SHAPES: dict[str, tuple] = {
    "names": (None,),
    "targets": (None,),
    "terms": (3,),
    "matrix": (None, None),
    "ties": (None, None),
}
TYPES = {"U": str, "f": float, "b": bool, "i": int}


def require_result_format(suffix: str) -> str:
    """The extension in lower case, if a result can be saved under it."""
    known = (".npz", *MESH_FORMATS, ".csv")
    if suffix.lower() not in known:
        raise InputError(
            f"A result cannot be saved as '{suffix}'. "
            "End the file's name in .npz to load it again, "
            f"in .vtu for ParaView, or in one of {', '.join(known[2:])}."
        )
    return suffix.lower()


def plain_attributes(result: object) -> dict[str, Any]:
    """The numbers and names of a result that are not None, as Python's own types."""
    return {
        name: np.asarray(value, TYPES[kind]).tolist()
        for name, kind in (REQUIRED | OPTIONAL).items()
        if (value := getattr(result, name)) is not None
    }


def write(
    path: PathLike,
    plain: Mapping[str, Any],
    prior: Distribution,
    proof: Proof | None,
    profiles: Mapping[str, Profile],
) -> None:
    numbers = {
        name: np.asarray(value)
        for name, value in {"femprior_format": FORMAT, **plain}.items()
    }
    write_arrays(path, numbers | pack(prior, proof, profiles))


def read(path: PathLike) -> dict[str, Any]:
    """The arguments of the result saved in this file."""
    try:
        root = Folder(read_arrays(Path(path).expanduser()))
        version = int(root.take("femprior_format", "i", within=(1, np.inf)))
        if version <= FORMAT:
            return _arguments(root)
    except InputError as error:
        fault = str(error).rstrip(".")
        raise InputError(
            f"Cannot load {path}: {fault}. Give a .npz file from result.save or -o."
        ) from None
    raise InputError(
        f"{path} has format {version}, and this femprior reads up to {FORMAT}. "
        "Upgrade femprior."
    )


def _attribute(array: Array) -> object:
    """A scalar as Python's own type, a vector as a tuple, and a matrix as it is."""
    if array.ndim == 0:
        return array.item()
    return tuple(array.tolist()) if array.ndim == 1 else array


def _arguments(root: Folder) -> dict[str, Any]:
    present = REQUIRED | {name: form for name, form in OPTIONAL.items() if name in root}
    arrays = {
        name: root.take(name, kind, *SHAPES.get(name, ()), within=None)
        for name, kind in present.items()
    }
    for name in ("bound", "n"):
        root.take(name, "f", within=NONNEGATIVE)
    if "ties" in root:
        root.take("ties", "f", len(arrays["names"]), None)
    plain = {name: _attribute(array) for name, array in arrays.items()}
    unpacker = Unpacker(root, len(arrays["names"]))
    prior = unpacker.prior()
    return plain | {
        "distribution": prior,
        "proof": unpacker.proof(prior, len(arrays["targets"])),
        "profiles": unpacker.profiles(),
    }
