"""Top-k on the CPU. Blocks of values become integer ranks, which NumPy partitions and sorts with SIMD."""

from collections.abc import Callable
from functools import cache

import numpy as np

from warpfold.blocks import BLOCK_ELEMENTS, block_shape, boxes, memory_order
from warpfold.dtypes import BOOL, DType, is_float, unsigned
from warpfold.families.topk.problem import Problem

BLOCK = BLOCK_ELEMENTS // 4  # a block has several temporaries, which must share the cache
LEAST_COLUMNS = 16  # that are read side by side, so that whole cache lines are used
SORTED_WHOLE = 64  # a row this short costs less to sort than to partition, unless its values have 64 bits
SELECTED_SHARE = 2  # selecting first pays once it spares the sort half of the row


def prepare(problem: Problem) -> Callable[[np.ndarray, np.ndarray, np.ndarray], None]:
    """A function of x, the values and the indices."""
    x, k, axis, length = problem.x, problem.k, problem.axis, problem.length
    if not problem.values.size:
        return lambda x, values, indices: None
    order = (*(other for other in range(len(x.shape)) if other != axis), axis)
    shape, strides = (tuple(sizes[a] for a in order) for sizes in (x.shape, x.strides))
    last, inner_first = len(shape) - 1, memory_order(shape, strides)
    side_by_side = 1 if inner_first[0] == last else min(LEAST_COLUMNS, shape[inner_first[0]])
    stretch = min(length, max(BLOCK // side_by_side, 4 * k))
    extents = block_shape(shape, [a for a in inner_first if a != last], max(1, BLOCK // stretch))
    sorted_whole = max(SORTED_WHOLE if x.dtype.itemsize < 8 else 0, SELECTED_SHARE * k)
    bits, ranks_of = unsigned(x.dtype.itemsize), _ranking(x.dtype, problem.largest)

    def top_of(block: np.ndarray) -> np.ndarray:
        """Positions, in order. The best so far go in front of each stretch, so ranks stay in order of position."""
        ranks, positions = ranks_of(block[..., :stretch]), None
        if stretch < length or length > sorted_whole:
            chosen = _least(ranks, k)
            ranks, positions = ranks.take(chosen), chosen % stretch
            for start in range(stretch, length, stretch):
                more = ranks_of(block[..., start : start + stretch])
                if (more.min(1) >= ranks.max(1)).all():
                    continue
                ranks = np.concatenate((ranks, more), axis=1)
                chosen = _least(ranks, k)
                places = chosen % ranks.shape[1]
                earlier = np.take_along_axis(positions, np.minimum(places, k - 1), 1)
                ranks, positions = ranks.take(chosen), np.where(places < k, earlier, places + (start - k))
        places = _stable_order(ranks)[:, :k]
        return places if positions is None else np.take_along_axis(positions, places, 1)

    def compute(x: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
        x, values, indices = x.view(bits).transpose(order), values.view(bits).transpose(order), indices.transpose(order)
        for box in boxes(shape, extents, range(last)):
            block = x[box]
            indices[box] = positions = top_of(block).reshape(*block.shape[:-1], k)
            values[box] = np.take_along_axis(block, positions, -1)

    return compute


@cache
def _ranking(dtype: DType, largest: bool) -> Callable[[np.ndarray], np.ndarray]:
    """From a block's bits to a matrix of int32 or int64 in which the least is the best, and ties are equal."""
    signed, wide = np.dtype(f"i{dtype.itemsize}"), np.dtype(f"i{max(dtype.itemsize, 4)}")
    top = 8 * dtype.itemsize - 1
    infinity = int(np.array(np.inf, dtype).view(signed)) if is_float(dtype) else 0

    def ranks_of(block: np.ndarray) -> np.ndarray:
        ranks = (block != 0 if dtype == BOOL else block.view(signed)).astype(wide, order="C")
        ranks = ranks.reshape(-1, block.shape[-1])
        if infinity:
            signs = ranks >> top
            ranks &= (1 << top) - 1
            if ranks.max() > infinity:
                is_nan = ranks > infinity
                ranks[is_nan], signs[is_nan] = infinity + 1, 0
            ranks ^= signs
            ranks -= signs
        elif dtype.kind == "u":
            ranks ^= -1 << top
        return np.invert(ranks, out=ranks) if largest else ranks

    return ranks_of


def _least(ranks: np.ndarray, k: int) -> np.ndarray:
    """The flat positions of each row's k least, ascending. Of ties, the first are taken."""
    rows, length = ranks.shape
    bounds = np.partition(ranks, k - 1)[:, k - 1 : k]
    chosen = np.flatnonzero(ranks <= bounds)
    if chosen.size > rows * k:
        ends = np.searchsorted(chosen, np.arange(1, rows + 1) * length)
        counts = np.diff(ends, prepend=0)
        is_tie = ranks.take(chosen) == np.repeat(bounds, counts)
        ties = np.cumsum(is_tie)
        chosen = chosen[~is_tie | (ties <= np.repeat(ties[ends - 1] - (counts - k), counts))]
    return chosen.reshape(rows, k)


def _stable_order(ranks: np.ndarray) -> np.ndarray:
    """A stable argsort of each row. NumPy's own has no SIMD, so it is kept for ties among the widest ranks."""
    if ranks.itemsize == 8 or ranks.shape[1] > 1 << 32:
        order = np.argsort(ranks)
        in_order = np.take_along_axis(ranks, order, 1)
        tied = (in_order[:, 1:] == in_order[:, :-1]).any(1)
        order[tied] = np.argsort(ranks[tied], kind="stable")
        return order
    keys = ranks.astype(np.int64)
    keys <<= 32
    keys |= np.arange(ranks.shape[1])
    keys.sort()
    keys &= (1 << 32) - 1
    return keys
