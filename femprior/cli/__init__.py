"""The command: arguments in, text out. The library loads only once a command runs, so `--help` is quick."""

import sys
from collections.abc import Sequence
from io import TextIOWrapper

from femprior.errors import InputError

BAD_INPUT, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit. Bad input and Ctrl-C end it without a traceback."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may be Greek, and the terminal not
    try:
        from femprior.cli.commands import app

        app(arguments, prog_name="femprior")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
