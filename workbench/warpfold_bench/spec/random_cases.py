"""Seeded cases that nobody tuned for."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any

from warpfold_bench.spec.case import DRAWS, MODES, Case, Impossible
from warpfold_bench.spec.dtypes import DTYPES, size_of
from warpfold_bench.spec.expand import complete, param_choices
from warpfold_bench.spec.random_shapes import log_uniform
from warpfold_bench.spec.traffic import shrink
from warpfold_bench.spec.views import VIEWS
from warpfold_bench.workloads import all_ops
from warpfold_bench.workloads.lookup import find_op
from warpfold_bench.workloads.op import Op

SMALLEST_BYTES, LARGEST_BYTES = 10**5, 10**9
_MAX_RANK = 6
_ATTEMPTS = 100

# A value that is listed several times is drawn that much more often.
_CHOICES: dict[str, Sequence[Any]] = {
    "dtype": ["float32", "float32", "bfloat16"],  # beside each dtype that the op draws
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
    for op in itertools.islice(itertools.cycle(map(find_op, table.get("op", all_ops()))), count):
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(Impossible):
                yield shrink(complete(_draw(random, op, table)), LARGEST_BYTES)
                break
        else:
            yield Impossible(f"{op.name} has no case with the given keys")


def _draw(random: Random, op: Op, table: Mapping[str, Any]) -> Case:
    dtypes = [name for name, dtype in DTYPES.items() if dtype.kind in op.drawn_kinds]
    choices = {**_CHOICES, "dtype": [*dtypes, *_CHOICES["dtype"]], "values": [op.usual_values]}
    fields = {key: random.choice(table.get(key, choices[key])) for key in op.keys if key in choices}
    params = {name: param.drawn for name, param in op.params.items() if param.drawn} | param_choices(op, table)
    case = op.case(shape=(), axes=(), **fields).with_params(**{name: random.choice(params[name]) for name in params})
    items = log_uniform(random, SMALLEST_BYTES, LARGEST_BYTES) / size_of(case.dtype)
    return op.draw(case, random, random.randint(1, _MAX_RANK), items)
