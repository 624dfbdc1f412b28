"""A user's kernel under each combination of its parameters."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from warpfold_bench.errors import UsageError
from warpfold_bench.impls.user import REQUIRED, load_function, parameters_of
from warpfold_bench.spec.impls import role_of, split_params
from warpfold_bench.spec.params import MAX_VALUES, PARAMS_FORM, params_of, params_text, value_of


def with_variants(
    impls: Sequence[str], params: Mapping[str, Sequence[str]], *, tune: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The implementations, with each kernel's variants in its place; and, when tuning, each kernel's baseline.

    A baseline has the kernel's own defaults, or the first value given where it has none. It comes first.
    """
    names: list[str] = []
    baselines, unused = [], dict(params)
    for impl in impls:
        kernel, pinned = split_params(impl)
        takes = parameters_of(load_function(kernel)) if params and role_of(impl) == "user" else {}
        choices = {name: list(map(value_of, params[name])) for name in params if name in takes}
        if (count := math.prod(map(len, choices.values()))) > MAX_VALUES:
            raise UsageError(f"param: {kernel} has {count:,} variants, and the limit is {MAX_VALUES:,}")
        unused = {name: values for name, values in unused.items() if name not in choices}
        variants = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
        if tune and choices:
            variants.insert(0, {name: takes[name] if _is_value(takes[name]) else choices[name][0] for name in choices})
        own = [f"{kernel}@{params_text(params_of(pinned) | each)}" if each else impl for each in variants]
        baselines += own[:1] if tune and choices else []
        names += own
    if unused:
        raise UsageError(f"param: neither the op nor a kernel of yours names {', '.join(unused)}")
    if tune and not baselines and "variants" not in names:
        raise UsageError("there is nothing to tune; give a parameter of the kernel, as in --param block=32..1024")
    return tuple(dict.fromkeys(names)), tuple(baselines)


def _is_value(default: object) -> bool:
    plain = default is not REQUIRED and isinstance(default, bool | int | float | str | None)
    return plain and re.fullmatch(PARAMS_FORM, f"a={default}") is not None
