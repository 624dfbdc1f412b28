"""Under autocast, an op gives float32 where PyTorch's like op does. It still reads halves, so nothing is copied."""

from collections.abc import Callable
from typing import Any

import torch

from warpfold.backends.base import Array
from warpfold.backends.tensors import HALVES
from warpfold.call import run
from warpfold.family import Op
from warpfold.torch_ops.encoding import named_settings

# By device type, from the lists in ATen/autocast_mode.h and .cpp.
FLOAT32 = {
    "cuda": {"sum", "prod", "norm2", "logsumexp", "softmax", "log_softmax", "layer_norm", "rms_norm"},
    "cpu": {"prod", "trace"},
}


def widens(name: str, x: Array) -> bool:
    """Whether the function `name` of `x` should now give float32 in place of a half."""
    device = x.device.type
    return x.dtype in HALVES and name in FLOAT32.get(device, ()) and torch.is_autocast_enabled(device)


def autocast_route(op: Op, settings: tuple[Any, ...]) -> Callable[..., Any]:
    named = named_settings(op, settings)
    name = named.get("function", named.get("op", op.name))
    name = getattr(name, "name", "").lower() or name  # of an enum's member
    can_widen = isinstance(name, str) and "dtype" in named and named["dtype"] is None and named.get("before") is None

    def call(settings: tuple[Any, ...], inputs: tuple[Array, ...], out: Any, *_: object) -> Any:
        if can_widen and out is None and isinstance(inputs[0], torch.Tensor) and widens(name, inputs[0]):
            settings = tuple((named | {"dtype": "float32"}).values())
        with torch._C._DisableAutocast():
            return run(op, settings, inputs, out)

    return call
