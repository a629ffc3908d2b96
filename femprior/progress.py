"""Progress of long computations. The library only logs; the command displays it."""

import logging

logger = logging.getLogger("femprior.progress")


def report(message: str, *, done: int | None = None, total: int | None = None) -> None:
    """Say what is being done and, if the work can be counted, how much is done."""
    logger.info(message, extra={"done": done, "total": total})
