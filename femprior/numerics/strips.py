"""Strip mining: a loop over a large array in parts that stay in the memory cache."""

from collections.abc import Iterator

# So many doubles, a quarter of a megabyte, fit a core's second-level cache.
CACHE_ENTRIES = 2**15


def strips(count: int, entries_each: int) -> Iterator[slice]:
    """Consecutive slices of `count` items that have so many array entries each."""
    step = CACHE_ENTRIES // max(entries_each, 1) + 1
    return (slice(start, start + step) for start in range(0, count, step))
