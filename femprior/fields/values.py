"""What users write or return, such as lists of numbers and arrays, as one array."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from femprior.arrays import Array


class ShapeError(ValueError):
    """A value is not an array of numbers of the expected shape.

    The message completes "the value ...".
    """


def numbers(value: Any) -> Array:
    """A number, array, QuTiP object or sparse matrix as a real or complex array."""
    if hasattr(value, "full"):
        value = value.full()
    elif hasattr(value, "toarray"):
        value = value.toarray()
    try:
        array = np.asarray(
            value.filled(np.nan) if np.ma.isMaskedArray(value) else value
        )
        if value is not None and array.dtype.kind in "biufcO":
            return array.astype(
                complex if array.dtype.kind == "c" else float, copy=False
            )
    except (TypeError, ValueError, OverflowError):
        pass
    raise ShapeError(f"holds {value!r:.60}, which is not a number")


def is_nested(value: Any) -> bool:
    """Whether a value is a list of entries."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "OU" and value.ndim > 0
    return isinstance(value, list | tuple)


def shape_of(value: Any, count: int | None = None) -> tuple[int, ...]:
    """The shape at one point, of a value whose last axes run over `count` points."""
    if not is_nested(value):
        shape = numbers(value).shape
        return shape[:-1] if shape and shape[-1] == count else shape
    shapes = {shape_of(entry, count) for entry in value}
    if len(shapes) != 1:
        raise ShapeError(
            "has rows of different lengths" if shapes else "holds an empty list"
        )
    shape = (len(value), *shapes.pop())
    if shape == (count,) and not any(np.ndim(entry) for entry in value):
        return ()  # a list with one number for each point
    return shape


def stack(value: Any, shape: tuple[int, ...], count: int) -> Array:
    """The array (*shape, count) of a value. A constant is broadcast, not copied."""
    leaves = dict(_leaves(value, shape, count, ()))
    whole = leaves.get(())
    if whole is None:
        varies = any(leaf.shape[-1] == count for leaf in leaves.values())
        dtype = np.result_type(float, *{leaf.dtype for leaf in leaves.values()})
        whole = np.zeros((*shape, count if varies else 1), dtype)
        for index, leaf in leaves.items():
            whole[index] = leaf
    return (
        whole if whole.shape[-1] == count else np.broadcast_to(whole, (*shape, count))
    )


def _leaves(
    value: Any, shape: tuple[int, ...], count: int, index: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """All entries but plain zeros, with their indices. Last axes are `count` or 1."""
    if shape and is_nested(value) and len(value) == shape[0]:
        for i, entry in enumerate(value):
            if len(shape) > 1 or type(entry) not in (int, float) or entry:
                yield from _leaves(entry, shape[1:], count, (*index, i))
        return
    leaf = numbers(value)
    if leaf.shape not in (shape, (*shape, count)):
        raise ShapeError(f"has shape {leaf.shape} where {(*shape, count)} was expected")
    yield index, leaf[..., None] if leaf.shape == shape else leaf
