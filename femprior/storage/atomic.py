"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from femprior.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Give a scratch path of the same name, whose files then move into place.

    Side files, as of XDMF, move too. After an error or Ctrl-C nothing is left behind,
    and an older file of that name is untouched.
    """
    given = Path(path)
    target = Path(os.path.realpath(os.path.expanduser(given)))
    try:
        if target.exists() and not target.is_file():
            raise OSError(0, "it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(0, "it is read-only")
        if not target.parent.is_dir():
            raise OSError(0, f"there is no folder {given.parent}")
        with TemporaryDirectory(prefix=".femprior-", dir=target.parent) as folder:
            yield Path(folder, given.name)
            for file in sorted(Path(folder).iterdir()):
                is_main = file.name == given.name
                file.replace(target if is_main else target.with_name(file.name))
    except OSError as error:
        raise InputError(
            f"Cannot write {given}: {error.strerror or error}. Choose another path."
        ) from None


def require_writable(path: PathLike) -> None:
    """Raise now the `InputError` that writing would raise later. Nothing is changed."""
    with atomic(path) as scratch:
        scratch.touch()
        scratch.unlink()
