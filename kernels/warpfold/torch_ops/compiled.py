"""What torch.compile's front end traces in place of `run`: one node, which its back end then traces as eager code."""

import json
from enum import Enum
from typing import Any

import numpy as np
import torch

from warpfold.backends.base import Array, Workspace
from warpfold.backends.lists import ArrayList
from warpfold.call import run
from warpfold.family import OPS_BY_NAME, Op
from warpfold.torch_ops.encoding import decode_constant, encode_constant

# A node's arguments can only be tensors, plain constants and tuples of them, so the rest go as (mark, text).
_CONSTANT, _ARRAYS = "warpfold constant", "warpfold arrays"
# While it traces, PyTorch 2.4 can lose a tensor that a Python autograd.Function has saved.
_IS_TOO_OLD = bool(torch.__version__ < "2.5")


def run_in_graph(op: Op, settings: tuple[Any, ...], inputs: tuple[Array, ...], out: Any, workspace: Workspace) -> Any:
    if _IS_TOO_OLD or op.admit is not None or not _are_tensors(inputs) or not _is_constant(settings):
        # Traced piece by piece, an array could be freed between taking its address and the launch.
        return torch.compiler.disable(run)(op, settings, inputs, out, workspace)
    return warpfold_call(op.name, _packed(settings), _packed(inputs), out)


def _are_tensors(inputs: tuple[Array, ...]) -> bool:
    """All but those that are Python's numbers and lists."""
    arrays = inputs[0] if type(inputs[0]) is ArrayList else inputs
    others = (torch.Tensor, int, float, complex, list, tuple, range, type(None))
    return isinstance(arrays[0], torch.Tensor) and all(isinstance(one, others) for one in arrays)


def _is_constant(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all(_is_constant(one) for one in value)
    plain = (int, float, complex, str, type(None), Enum, type, np.dtype, torch.dtype)
    return isinstance(value, plain) or (not isinstance(value, (torch.Tensor, np.ndarray)) and hasattr(value, "_token"))


def _packed(value: Any) -> Any:
    if isinstance(value, (tuple, list, range)):
        items = [_packed(one) for one in value]
        return (_ARRAYS, items) if type(value) is ArrayList else tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, (Enum, np.dtype, type)):
        return _CONSTANT, _as_text(value)
    if value is None or isinstance(value, (torch.Tensor, int, float, complex, str, torch.dtype)):
        return value
    return _CONSTANT, '{"declared": "' + value._token + '"}'  # which the compiler guards, as it does any string


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _as_text(value: Any) -> str:
    return json.dumps(encode_constant(value))


def _unpacked(value: Any) -> Any:
    match value:
        case (str(mark), text) if mark == _CONSTANT:
            return decode_constant(json.loads(text))
        case (str(mark), arrays) if mark == _ARRAYS:
            return ArrayList(arrays)
        case tuple() | list():
            return (tuple if isinstance(value, tuple) else list)(map(_unpacked, value))
    return value


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def warpfold_call(name: str, settings: tuple[Any, ...], inputs: tuple[Any, ...], out: Any) -> Any:
    return run(OPS_BY_NAME[name], _unpacked(settings), _unpacked(inputs), out)
