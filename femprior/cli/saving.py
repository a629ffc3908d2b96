"""The files that the commands write, and the checks that come before the work."""

from pathlib import Path
from typing import Any

from femprior.cli.options import Shared
from femprior.errors import InputError
from femprior.result.files import require_result_format
from femprior.storage.atomic import atomic, require_writable
from femprior.storage.table import require_table_format


def check_files(shared: Shared, table: bool = False) -> None:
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
    from matplotlib.backend_bases import FigureCanvasBase

    matplotlib.use("agg")  # the command opens no window
    # The format pgf needs LaTeX.
    formats = FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}
    if path.suffix[1:].lower() not in formats:
        raise InputError(
            f"{path} names no picture format. "
            "End the file's name in .png, .pdf or .svg."
        )
    require_writable(path)


def save_files(answer: Any, output: Path | None, picture: Path | None) -> None:
    if output is not None:
        answer.save(output)
    if picture is not None:
        from matplotlib import pyplot

        figure = answer.plot().figure
        with atomic(picture) as scratch:
            figure.savefig(scratch, dpi=200, bbox_inches="tight")
        pyplot.close(figure)
