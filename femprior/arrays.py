"""The array type. Points run along the last axis everywhere: m points of Θ have shape (p, m)."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
