"""The top-k function."""

from typing import Any

from warpfold.backends.base import Array
from warpfold.call import run
from warpfold.families.topk.family import TOPK


def topk(x: Array, k: int, axis: int = -1, *, largest: bool = True, out: Any = None) -> Any:
    """The `k` greatest values along `axis`, greatest first, and their positions; or with `largest=False` the least.

    Ties go to the first position, −0 ties with +0, and NaN is greatest. `out` is a tuple of both results.
    """
    return run(TOPK, (k, axis, largest), (x,), out)
