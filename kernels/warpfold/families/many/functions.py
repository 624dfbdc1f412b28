"""The function that reduces many arrays."""

from collections.abc import Iterable
from typing import Any

from warpfold.backends.base import Array
from warpfold.backends.lists import as_list
from warpfold.call import run
from warpfold.families.many.family import REDUCE_MANY


def reduce_many(
    arrays: Iterable[Array],
    op: Any,
    combine: bool = False,
    *,
    dtype: Any = None,
    correction: float = 1,
    out: Any = None,
) -> Any:
    """A 1-D array with `reduce(array, op)` for each array; with `combine`, one result over all of their values."""
    return run(REDUCE_MANY, (op, combine, dtype, correction), (as_list(arrays, "arrays"),), out)
