"""A call as an operator's arguments: its tensors, its symbolic sizes, and JSON for all the rest.

In the JSON a tuple is an array, and what JSON has no word for is an object of one key, such as {"tensor": 0}.
"""

import inspect
import json
import numbers
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from warpfold.backends.base import Array
from warpfold.backends.lists import ArrayList
from warpfold.call import MOST_CALLS
from warpfold.dtypes import checked_dtype
from warpfold.family import Op
from warpfold.user_source import declaration

_signature = cache(inspect.signature)


class Encoded(NamedTuple):
    tensors: list[Array]
    text: str
    sizes: list[Any]


def named_settings(op: Op, settings: tuple[Any, ...]) -> dict[str, Any]:
    """All of a request's settings, in order."""
    bound = _signature(op.request).bind(*settings)
    bound.apply_defaults()
    return dict(bound.arguments)


def encode(op: Op, settings: tuple[Any, ...], inputs: tuple[Array, ...]) -> Encoded:
    tensors: list[Array] = []
    sizes: list[Any] = []

    def encoded(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return {"tensor": len(tensors) - 1}
        if isinstance(value, torch.SymInt):
            sizes.append(value)
            return {"size": len(sizes) - 1}
        if isinstance(value, tuple | list | range):
            items = list(map(encoded, value))
            return (
                {"arrays": items}
                if type(value) is ArrayList
                else items
                if isinstance(value, tuple)
                else {"list": items}
            )
        return encode_constant(value)

    named = {name: encoded(value) for name, value in zip(_signature(op.request).parameters, settings, strict=False)}
    if tensors:
        raise TypeError("in a call that PyTorch traces, only arrays can be tensors; pass settings as Python numbers")
    text = json.dumps(named | {"inputs": encoded(inputs)})
    return Encoded(tensors, text, sizes)


def encode_constant(value: Any) -> Any:
    if isinstance(value, np.generic):
        return {"numpy": [value.dtype.name, encode_constant(value.item())]}
    if isinstance(value, torch.SymFloat | torch.SymBool):  # the graph is specialised to its value
        return float(value) if isinstance(value, torch.SymFloat) else bool(value)
    if isinstance(value, Enum):
        return {"enum": [type(value).__name__, value.name]}
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, numbers.Complex):
        return float(value.real) if isinstance(value, numbers.Real) else {"complex": [value.real, value.imag]}
    if isinstance(value, torch.dtype | np.dtype | type):
        return {"dtype": checked_dtype(value, "dtype").name}
    if hasattr(value, "_token"):
        return {"declared": value._token}
    raise TypeError(f"a call that PyTorch traces takes tensors and Python's numbers, not a {type(value).__name__}")


def decode(
    op: Op, text: str, tensors: Sequence[Array], sizes: Sequence[Any]
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """(settings, inputs)"""
    settings, inputs = _decoders(op, text)
    return settings(tensors, sizes), inputs(tensors, sizes)


_Decoder = Callable[[Sequence[Array], Sequence[Any]], Any]


@lru_cache(maxsize=MOST_CALLS)
def _decoders(op: Op, text: str) -> tuple[_Decoder, _Decoder]:
    named = json.loads(text)
    inputs = named.pop("inputs")
    if list(named) != list(_signature(op.request).parameters)[: len(named)]:
        raise ValueError(f"this call of {op.name} was saved by a warpfold with other settings; export it again")
    return _decoder(list(named.values())), _decoder(inputs)


def _decoder(node: Any) -> _Decoder:
    """All that is constant is decoded once, since a compiled graph makes the same call at every step."""
    match node:
        case {"tensor": place}:
            return lambda tensors, sizes: tensors[place]
        case {"size": place}:
            return lambda tensors, sizes: sizes[place]
        case list(items) | {"list": items} | {"arrays": items}:
            kind = tuple if items is node else list if "list" in node else ArrayList
            parts = list(map(_decoder, items))
            if any(mark in json.dumps(items) for mark in ('{"tensor"', '{"size"')):
                return lambda tensors, sizes: kind([part(tensors, sizes) for part in parts])
            value = kind([part((), ()) for part in parts])
        case _:
            value = decode_constant(node)
    return lambda tensors, sizes: value


def decode_constant(node: Any) -> Any:
    match node:
        case {"numpy": [dtype, value]}:
            return np.dtype(dtype).type(decode_constant(value))
        case {"enum": [kind, name]}:
            ours = (one for one in Enum.__subclasses__() if one.__module__.startswith("warpfold."))
            return {one.__name__: one for one in ours}[kind][name]
        case {"complex": parts}:
            return complex(*parts)
        case {"dtype": name}:
            return np.dtype(name)
        case {"declared": token}:
            return declaration(token)
    return node
