"""The .npz container: named arrays without pickle, read with no trust in the file."""

import math
import os
import sys
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError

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
# A result has a few dozen arrays.
MAX_ARRAYS = 2000
# The square of a larger number overflows.
MAX_VALUE = 1e153
# What zipfile and NumPy raise on damaged input.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    TypeError,
    SyntaxError,
    TokenError,
)
KINDS = {"f": "real numbers", "i": "integers", "b": "booleans", "U": "text"}


def write_arrays(path: PathLike, arrays: Mapping[str, Array]) -> None:
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(
                    member, array, version=(1, 0), allow_pickle=False
                )


def read_arrays(path: PathLike) -> dict[str, Array]:
    """Every array of the file. Sizes are checked before anything is unpacked."""
    if not os.path.isfile(path):
        raise InputError("there is no such file")
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            plausible = max(SMALL_BYTES, MAX_EXPANSION * os.path.getsize(path))
            allowed = min(MAX_BYTES, plausible)
            if size > allowed or len(members) > MAX_ARRAYS:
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
    except (OSError, *DAMAGE) as error:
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

    def take(
        self,
        name: str,
        kind: str,
        *shape: int | None,
        finite: bool = True,
        low: float = -np.inf,
    ) -> Array:
        """The array of this NumPy kind and shape, where None is any positive length."""
        if name not in self:
            raise InputError(f"'{self.path}{name}' is missing")
        array = self[name]
        fits = array.ndim == len(shape) and all(
            length > 0 and wanted in (None, length)
            for length, wanted in zip(array.shape, shape, strict=True)
        )
        if array.dtype.kind != kind or not fits:
            pattern = str(shape).replace("None", "any")
            raise InputError(
                f"'{self.path}{name}' has type {array.dtype} and shape {array.shape}, "
                f"but should hold {KINDS[kind]} in the shape {pattern}"
            )
        if kind in "fi":
            moderate = -MAX_VALUE < float(array.min()) <= float(array.max()) < MAX_VALUE
            if (array < low).any() or (finite and not moderate):
                raise InputError(f"'{self.path}{name}' holds an impossible value")
        if kind == "U":
            code_points = np.frombuffer(array.tobytes(), array.dtype.byteorder + "u4")
            if code_points.max() > sys.maxunicode:
                raise InputError(f"'{self.path}{name}' is not text")
        return array.astype(float, copy=False) if kind == "f" else array


def nested(name: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """These arrays, inside the folder `name`."""
    return {f"{name}/{key}": array for key, array in arrays.items()}
