"""Run an example, or every snippet of a page, in a scratch folder.

    python .ci/snippets.py FILE

A page's `python` blocks share one namespace. In its `console` blocks, a line that
starts with `$ ` is a command. A missed tolerance in Python is a failure.
"""

import contextlib
import io
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from femprior import ConvergenceWarning

BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
MESHES = Path(__file__).resolve().parents[1] / "meshes"


def run_page(page: Path) -> None:
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            lines_above = "\n" * text.count(
                "\n", 0, block.start(2)
            )  # so tracebacks give the page's lines
            exec(compile(lines_above + block[2], page, "exec"), namespace)
            continue
        for command in re.findall(
            r"^\$ (.*)", block[2].replace("\\\n", ""), re.MULTILINE
        ):
            done = subprocess.run(command, shell=True, capture_output=True, text=True)
            if done.returncode:
                output = done.stdout + done.stderr
                sys.exit(f"{page}: `{command}` ended with {done.returncode}\n{output}")


def run(path: Path) -> None:
    warnings.simplefilter("error", ConvergenceWarning)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(MESHES, "meshes")
        if path.suffix == ".py":
            runpy.run_path(str(path), run_name="__main__")
        else:
            run_page(path)


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()):
        run(Path(sys.argv[1]).resolve())
    print("ran", sys.argv[1])
