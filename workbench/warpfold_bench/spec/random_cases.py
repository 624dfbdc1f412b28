"""Seeded cases that nobody tuned for."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from warpfold_bench.spec.case import DRAWS, MODES, VIEWS, Case, Shape, usual_values
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.spec.expand import Impossible, complete, keys_of
from warpfold_bench.spec.ops import OPS, Op, op_named
from warpfold_bench.spec.traffic import shrink

SMALLEST_BYTES, LARGEST_BYTES = 10**5, 10**9
_MAX_RANK = 6
_MAX_NARROW_EXTENT = 200
_ATTEMPTS = 100

# A value that is listed several times is drawn that much more often.
_CHOICES: dict[str, Sequence[Any]] = {
    "dtype": [*DTYPES, "float32", "float32", "bfloat16"],
    "view": [*VIEWS, *["contiguous"] * 5],
    "index_dtype": ["int64", "int64", "int32"],
    "index_view": [*["contiguous"] * 4, "broadcast"],
    "draw": list(DRAWS),
    "mode": [*MODES, *["raise"] * 4],
    "deterministic": [False, False, False, True],
}
RANDOM_KEYS = ("op", "values", *_CHOICES)
"""The keys that narrow what is drawn."""


def random_cases(count: int, seed: int, table: Mapping[str, Any]) -> Iterator[Case | Impossible]:
    """The ops take turns, so that each is met; everything else is drawn."""
    random = Random(seed)
    for op in itertools.islice(itertools.cycle(map(op_named, table.get("op", OPS))), count):
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(Impossible):
                yield shrink(complete(_draw(random, op, table)), LARGEST_BYTES)
                break
        else:
            yield Impossible(f"{op.name} has no case with the given keys")


def _draw(random: Random, op: Op, table: Mapping[str, Any]) -> Case:
    choices = {**_CHOICES, "values": [usual_values(op.name)]}
    fields = {key: random.choice(table.get(key, choices[key])) for key in keys_of(op) if key in choices}
    items = _log_uniform(random, SMALLEST_BYTES, LARGEST_BYTES) / DTYPES[fields["dtype"]]
    rank = random.randint(1, _MAX_RANK)
    if op.family == "trace":
        side = _extent(random, _log_uniform(random, 2, math.sqrt(items)))
        return Case(op.name, shape=(*_shape(random, min(rank, 4), items / side**2), side, side), axes=(), **fields)
    case = Case(op.name, shape=_shape(random, rank, items), axes=(), **fields)
    if not op.is_indexing:
        return replace(case, axes=tuple(random.sample(range(rank), random.randint(1, rank))))
    axes = tuple(range(random.randint(0, min(rank, 3)))) if op.function == "index_put" else (random.randrange(rank),)
    # From a few updates into a large table to many into a few cells.
    cells = math.prod(case.shape[axis] for axis in axes or range(rank))
    crowding = _log_uniform(random, 1 / 100, 1000)
    shape = case.shape
    if crowding > 1 and axes:
        shape = tuple(_extent(random, n / crowding) if axis == axes[0] else n for axis, n in enumerate(shape))
    return replace(case, shape=shape, axes=axes, index_shape=(_extent(random, cells * min(crowding, 1)),))


def _shape(random: Random, rank: int, items: float) -> Shape:
    inner = []
    if rank > 1 and random.random() < 0.5:
        inner = [_extent(random, _log_uniform(random, 1, _MAX_NARROW_EXTENT))]
    outer: list[int] = []
    for remaining in range(rank - len(inner), 0, -1):
        left = max(1.0, items / math.prod(outer + inner))
        outer.append(_extent(random, left if remaining == 1 else left ** random.uniform(0, 2 / remaining)))
    random.shuffle(outer)
    return (*outer, *inner)


def _extent(random: Random, about: float) -> int:
    """A plain, odd, prime or round number near `about`."""
    extent = max(1, round(about))
    match random.choice(("plain", "odd", "prime", "round")):
        case "odd":
            return extent - 1 | 1
        case "prime":
            return next(n for n in range(extent, 0, -1) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        case "round":
            return extent - extent % (1 << max(0, extent.bit_length() - 3))
    return extent


def _log_uniform(random: Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))
