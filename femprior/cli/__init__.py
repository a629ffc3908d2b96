"""The command. The library loads only once a command runs, so `--help` is quick."""

import atexit
import gc
import sys
from collections.abc import Sequence
from io import TextIOWrapper

from femprior.cli.messages import print_message
from femprior.errors import InputError

# Exit codes.
BAD_INPUT = 2
INTERRUPTED = 130
# New objects between runs of the garbage collector. At Python's default, collecting
# during the imports takes a fifth of the time of a small solve.
GARBAGE_INTERVAL = 20_000


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit. Bad input and Ctrl-C end it without a traceback."""
    gc.set_threshold(GARBAGE_INTERVAL)
    atexit.register(gc.freeze)  # skips the collection at exit
    if isinstance(sys.stdout, TextIOWrapper):
        # Names may be Greek even if the terminal cannot show that.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from femprior.cli.commands import app

        words = sys.argv[1:] if arguments is None else arguments
        app(words, prog_name="femprior", obj=words)
    except InputError as error:
        print_message("Error", str(error))
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
