"""The .npz container: named arrays without pickle, read with no trust in the file."""

import math
import os
import sys
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from femprior.arrays import Array
from femprior.errors import InputError
from femprior.storage.atomic import PathLike, atomic

# The largest solve saves well under this.
MAX_BYTES = 4 * 2**30
# Past SMALL_BYTES, a file that expands more than this is a decompression bomb: no
# result zips so well.
MAX_EXPANSION = 100
SMALL_BYTES = 2**24
MAX_ARRAYS = 2000  # a result has a few dozen
# The square of a larger number overflows.
MAX_VALUE = 1e153
NONNEGATIVE = (0, MAX_VALUE)
KINDS = {"f": "real numbers", "i": "integers", "b": "booleans", "U": "text"}


def write_arrays(path: PathLike, arrays: Mapping[str, Array]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_arrays(path: PathLike) -> dict[str, Array]:
    """Every array of the file. Sizes are checked before anything is unpacked."""
    if not os.path.isfile(path):
        raise InputError("there is no such file")
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            plausible = max(SMALL_BYTES, MAX_EXPANSION * os.path.getsize(path))
            if size > min(MAX_BYTES, plausible) or len(members) > MAX_ARRAYS:
                raise InputError(
                    f"it would unpack to {len(members):,} arrays and {size:,} bytes, "
                    "past the limit"
                )
            return {
                member.filename.removesuffix(".npy"): _array(archive, member)
                for member in members
            }
    except InputError:
        raise
    except Exception as error:  # zipfile and NumPy raise many kinds on damaged input
        raise InputError(f"it is no readable .npz file ({error})") from None


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    # Other kinds of compression can unpack without limit.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(
            f"{member.filename} is compressed in a way that .npz files are not"
        )
    with archive.open(member) as stream:
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        entries = math.prod(max(length, 1) for length in shape)
        if entries * max(dtype.itemsize, 1) > member.file_size:
            raise InputError(
                f"{member.filename} claims the shape {shape}, which is more than it "
                "holds"
            )
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


class Folder(dict[str, Array]):
    """Arrays with names like paths. `take` checks the type and shape of each."""

    def __init__(self, arrays: Mapping[str, Array], path: str = "") -> None:
        super().__init__(arrays)
        self.path = path

    def folder(self, name: str) -> "Folder":
        prefix = f"{name}/"
        inside = {
            key.removeprefix(prefix): array
            for key, array in self.items()
            if key.startswith(prefix)
        }
        return Folder(inside, self.path + prefix)

    def require(self, sound: object, name: str, fault: str) -> None:
        if not sound:
            raise InputError(f"'{self.path}{name}' {fault}")

    def optional(self, name: str, *form: Any, **limits: Any) -> Array | None:
        """`take`, or None if there is no such array."""
        return self.take(name, *form, **limits) if name in self else None

    def take(
        self,
        name: str,
        kind: str,
        *shape: int | None,
        within: tuple[float, float] | None = (-MAX_VALUE, MAX_VALUE),
    ) -> Array:
        """The array of this NumPy kind and shape, where None is any positive length.

        Numbers must lie `within` two limits. Without limits they may even be NaN.
        """
        self.require(name in self, name, "is missing")
        array = self[name]
        fits = array.ndim == len(shape) and all(
            length > 0 and wanted in (None, length)
            for length, wanted in zip(array.shape, shape, strict=True)
        )
        self.require(
            array.dtype.kind == kind and fits,
            name,
            f"has type {array.dtype} and shape {array.shape}, but should hold "
            f"{KINDS[kind]} in the shape {str(shape).replace('None', 'any')}",
        )
        if kind in "fi" and within:
            low, high = within
            possible = low <= array.min().item() and array.max().item() <= high
            self.require(possible, name, "holds an impossible value")
        if kind == "U":
            code_points = np.frombuffer(array.tobytes(), array.dtype.byteorder + "u4")
            self.require(code_points.max() <= sys.maxunicode, name, "is not text")
        return array.astype(float, copy=False) if kind == "f" else array
