"""clip_grad_norm_."""

from collections.abc import Iterable
from math import inf

import torch
from torch import Tensor

from warpfold.families.many.functions import reduce_many

_NORMS = {2.0: "norm2", inf: "max_abs"}


@torch.no_grad()  # type: ignore[untyped-decorator]
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """`foreach` chooses among PyTorch's implementations, so here it has no effect."""
    if float(norm_type) not in _NORMS:
        raise ValueError(f"warpfold.nn.clip_grad_norm_ takes a norm_type of 2 or inf, not {norm_type}")
    op = _NORMS[float(norm_type)]
    by_device: dict[torch.device, list[Tensor]] = {}
    for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
        if (gradient := parameter.grad) is not None:
            by_device.setdefault(gradient.device, []).append(gradient)
    if not by_device:
        return torch.tensor(0.0)
    total, *others = [reduce_many(gradients, op, combine=True) for gradients in by_device.values()]
    if others:
        total = reduce_many([total, *[other.to(total.device) for other in others]], op, combine=True)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"the gradients' norm of order {norm_type} is non-finite, so they cannot be clipped")
    factor = (float(max_norm) / (total + 1e-6)).clamp(max=1.0)
    for device, gradients in by_device.items():
        torch._foreach_mul_(gradients, factor.to(device))
    return total
