"""The files that the commands write, and the checks that come before the work."""

from pathlib import Path
from typing import Any, Protocol

from femprior.cli.options import Shared
from femprior.errors import InputError
from femprior.result.files import require_result_format
from femprior.storage.atomic import PathLike, require_writable
from femprior.storage.table import require_table_format


class Savable(Protocol):
    def plot(self) -> Any: ...
    def save(self, path: PathLike) -> None: ...


def check_files(shared: Shared, *, table: bool = False) -> None:
    """Find out before the work that a file cannot be written."""
    if (output := shared.output) is not None:
        if table:
            require_table_format(output, "This command's answer")
        else:
            require_result_format(output.suffix)
        require_writable(output)
        if shared.mesh is not None and output.resolve() == shared.mesh.resolve():
            raise InputError(
                f"-o would overwrite the mesh {shared.mesh}. Choose another name."
            )
    if shared.plot is not None:
        check_picture(shared.plot)


def check_picture(path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")  # the command opens no window
    from femprior.plotting.canvas import require_picture_format

    require_picture_format(path)
    require_writable(path)


def save_files(answer: Savable, output: Path | None, picture: Path | None) -> None:
    if output is not None:
        answer.save(output)
    if picture is not None:
        from femprior.plotting.canvas import save_picture

        save_picture(answer.plot(), picture)
