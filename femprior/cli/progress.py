"""What the user sees on stderr while a command works: progress and warnings."""

import ctypes
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from threading import Event, Thread

from femprior.cli.messages import print_message
from femprior.progress import logger

# Seconds before any progress is shown, so that quick runs are silent.
PATIENCE = 1.0
# Seconds between frames.
FRAME = 0.1


class Display(logging.Handler):
    """Remembers the library's latest report, and shows it from a thread of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.message = "working"
        self.done = 0
        self.total: int | None = None
        self.finished = Event()

    def emit(self, record: logging.LogRecord) -> None:
        self.message = record.getMessage()
        # A report without a count, from within one step, leaves the last count in
        # place.
        total = getattr(record, "total", None)
        if total:
            self.total = total
            self.done = getattr(record, "done", 0) or 0

    def show(self) -> None:
        """Only on a terminal, so that a script sees no stray output."""
        if not sys.stderr.isatty() or self.finished.wait(PATIENCE):
            return
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        text = progress.TextColumn(
            "{task.description}",
            markup=False,
            table_column=Column(no_wrap=True, ratio=1),
        )
        columns = (
            progress.BarColumn(20),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            text,
        )
        console = Console(stderr=True)
        with progress.Progress(
            *columns,
            console=console,
            expand=True,
            transient=True,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(self.message, total=self.total)
            while not self.finished.wait(FRAME):
                bar.update(
                    task,
                    description=self.message,
                    completed=self.done,
                    total=self.total,
                )


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Send stdout to stderr, even that of compiled code and child processes."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def working() -> Iterator[None]:
    """Show progress, then each warning once. The user's own prints go to stderr too."""
    display = Display()
    level = logger.level
    thread = Thread(target=display.show, daemon=True)
    logger.addHandler(display)
    logger.setLevel(logging.INFO)
    thread.start()
    try:
        with warnings.catch_warnings(record=True) as caught, _stdout_to_stderr():
            warnings.simplefilter("default", UserWarning)
            yield
    finally:
        display.finished.set()
        thread.join()
        logger.removeHandler(display)
        logger.setLevel(level)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print_message("Warning", message)
