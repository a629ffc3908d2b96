"""The command: arguments in, text out. The library loads only once a command runs, so `--help` is quick."""

import atexit
import gc
import sys
from collections.abc import Sequence
from io import TextIOWrapper

from femprior.errors import InputError

BAD_INPUT, INTERRUPTED = 2, 130
# New objects between searches for garbage. By default, searching the imports is a fifth
# of a small solve.
GARBAGE_INTERVAL = 20_000


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit. Bad input and Ctrl-C end it without a traceback."""
    gc.set_threshold(GARBAGE_INTERVAL)
    atexit.register(gc.freeze)  # spares the last search
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # names may be Greek, and the terminal not
    try:
        from femprior.cli.commands import app

        app(arguments, prog_name="femprior")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
