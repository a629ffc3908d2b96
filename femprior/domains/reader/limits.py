"""How large a mesh may be. Past these limits, reading could fill the memory."""

from femprior.errors import InputError

MAX_BYTES = 2**30
MAX_CELLS = 10_000_000  # simplices, after other cells are split
MAX_ENTRIES = 5 * MAX_CELLS  # nodes or cells of any dimension that a file may announce


def require_within(count: int, limit: int, what: str) -> None:
    """Refuse a count of `what` that is past its limit."""
    if count > limit:
        raise InputError(
            f"The mesh has {count:,} {what}, past the limit of {limit:,}. Export a "
            "coarser mesh, in a binary format: femprior refines it where needed."
        )
