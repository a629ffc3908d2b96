"""Long arrays are handled in batches, whose temporaries fit the processor's cache."""

from femprior.arrays import Array

BATCH = 2**15  # points in a batch


def slices(count: int, points: int = 1) -> list[slice]:
    """Slices that cover `count` items, each of which stands for so many points."""
    step = 1 + BATCH // points
    return [slice(start, start + step) for start in range(0, count, step)]


def batches(items: Array, points: int) -> list[Array]:
    """The items themselves, in those slices."""
    return [items[part] for part in slices(len(items), points)]
