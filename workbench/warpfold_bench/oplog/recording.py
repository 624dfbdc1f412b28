"""Recording the reducing and indexing calls that PyTorch makes, forward and backward."""

import contextlib
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from warpfold_bench.errors import UsageError
from warpfold_bench.oplog.aten import reduces_or_indexes
from warpfold_bench.oplog.calls import DTYPE_OF_ABBREVIATION
from warpfold_bench.views.files import write_files

try:
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
    from torch.utils._pytree import tree_map_only
except ImportError:
    raise UsageError("capture records PyTorch's calls, and PyTorch is not installed") from None

_ABBREVIATIONS = {name: short for short, name in DTYPE_OF_ABBREVIATION.items()}
# One kernel on a GPU, but made of reductions elsewhere. Those would be cases that no GPU runs.
_FUSED_ON_A_GPU = (torch.ops.aten.rms_norm.default, torch.ops.aten.scaled_dot_product_attention.default)
_CONVOLUTIONS = (torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default)
_IN_FUSED_OP = "warpfold: part of a fused op"


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True  # such as flex_attention, which then runs unrecorded

    def __init__(self) -> None:
        super().__init__()
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By operator, and by the text of its arguments."""
        self._thread = threading.local()

    @property
    def calls(self) -> int:
        return sum(each.total() for each in self.counts.values())

    @property
    def text(self) -> str:
        return "".join(
            f"Operator: {operator}\n" + "".join(f"cnt: {count}, {arguments}\n" for arguments, count in calls.items())
            for operator, calls in sorted(self.counts.items())
        )

    def save(self, path: Path) -> None:
        if not self.counts:
            raise UsageError(f"no reducing or indexing call of PyTorch's was made, so {path.name} was not written")
        write_files({path: self.text.encode()})

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        # Autograd decomposes an op before a dispatch mode sees it, so the fused ones are met on the way there.
        library = torch.library.Library("aten", "IMPL")
        for op in _FUSED_ON_A_GPU:
            for key in ("AutogradCPU", "AutogradMeta"):
                library.impl(op, partial(self._as_fused, op), key)
        # Under a dispatch mode, torch.compile(fullgraph=True) would raise. Stances came in PyTorch 2.6.
        stance: Any = getattr(torch.compiler, "set_stance", contextlib.nullcontext)
        try:
            with stance("force_eager"), self:
                yield
        finally:
            library._destroy()

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_made_of_others(op, args):  # as under inference_mode, where autograd has not decomposed it
            with self:
                is_fused = op in _FUSED_ON_A_GPU and not args[0].is_cuda
                return self._as_fused(op, *args, **kwargs) if is_fused else op.decompose(*args, **kwargs)
        result = op(*args, **kwargs)
        if op in _CONVOLUTIONS and args[0].is_meta:
            return _in_the_order_of(args, result)
        if reduces_or_indexes(str(op)) and not self._is_in_fused_op():
            self._record(str(op), args, kwargs)
        return result

    def _record(self, operator: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.counts[operator][_text((args, kwargs))] += 1

    def _is_in_fused_op(self) -> bool:
        node = torch._C._current_autograd_node()
        # A checkpoint's forward pass is made again within the gradient of one of its ops.
        in_gradient = node is not None and _IN_FUSED_OP in node.metadata and not torch.is_grad_enabled()
        return in_gradient or getattr(self._thread, "is_in_fused_op", False)

    def _as_fused(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        """Runs it as ever, but records what a GPU would: nothing of attention, and rms_norm whole."""
        if torch._C._functorch.is_functorch_wrapped_tensor(args[0]):  # vmap hides an axis, which its parts still have
            return op.decompose(*args, **kwargs)
        outer, self._thread.is_in_fused_op = getattr(self._thread, "is_in_fused_op", False), True
        try:
            result = op.decompose(*args, **kwargs)
        finally:
            self._thread.is_in_fused_op = outer
        _mark_gradient(result, [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)])
        if op is torch.ops.aten.rms_norm.default and self in _get_current_dispatch_mode_stack():
            self._record_rms_norm(result, *args, **kwargs)
        return result

    def _record_rms_norm(self, result: Any, x: Any, shape: Any, weight: Any = None, eps: Any = None) -> None:
        self._record("aten._fused_rms_norm.default", (x, shape, weight, eps), {})
        if result.grad_fn is not None:
            kept = (*x.shape[: x.ndim - len(shape)], *[1] * len(shape))
            spread = torch.empty(kept, dtype=torch.promote_types(x.dtype, torch.float32), device="meta")
            wanted = [x.requires_grad, weight is not None and weight.requires_grad]
            others = tuple(_Written(_text(each)) for each in (x, shape, spread, weight, wanted))
            operator = "aten._fused_rms_norm_backward.default"
            result.grad_fn.register_prehook(lambda dys: self._record(operator, (dys[0], *others), {}))


class _Written(str):
    """An argument that is text already, so that its tensor need not be kept alive."""


def _is_made_of_others(op: Any, args: tuple[Any, ...]) -> bool:
    is_aten = isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"
    if not is_aten or not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return False
    return not reduces_or_indexes(str(op)) or not any(getattr(each, "is_cuda", False) for each in args)


def _in_the_order_of(args: tuple[Any, ...], result: Any) -> Any:
    """A real convolution keeps images channels-last, and one of meta tensors does not."""
    images = [each for each in args if isinstance(each, torch.Tensor) and each.ndim == args[0].ndim]
    order = {4: torch.channels_last, 5: torch.channels_last_3d}.get(args[0].ndim)
    if order is None or not any(
        each.is_contiguous(memory_format=order) and not each.is_contiguous() for each in images
    ):
        return result
    return tree_map_only(
        torch.Tensor, lambda each: each.contiguous(memory_format=order) if each.ndim > 1 else each, result
    )


def _mark_gradient(result: Any, inputs: list[Any]) -> None:
    """Marks the nodes of autograd's graph that lie between the inputs and the result."""
    ends, nodes = {None, *(each.grad_fn for each in inputs)}, [result.grad_fn]
    for node in nodes:
        if node not in ends and node.next_functions and _IN_FUSED_OP not in node.metadata:
            node.metadata[_IN_FUSED_OP] = True
            nodes += [before for before, _ in node.next_functions]


def _text(value: Any) -> str:
    match value:
        case _Written():
            return value
        case torch.Tensor() if value.is_nested:
            return "None"
        case torch.Tensor():
            described = f"{list(value.shape)}, {_text(value.dtype)}"
            if value.layout != torch.strided:
                return f"ST({described}, {value.layout}, False)"
            return f"T({described})" if value.is_contiguous() else f"T({described}, stride={value.stride()})"
        case torch.dtype():
            return _ABBREVIATIONS.get(str(value).removeprefix("torch."), str(value))
        case list() | torch.Size():
            return f"[{', '.join(map(_text, value))}]"
        case tuple():
            return f"({', '.join(map(_text, value))}{',' * (len(value) == 1)})"
        case dict():
            return f"{{{', '.join(f'{name!r}: {_text(item)}' for name, item in value.items())}}}"
        case bool() | int() | float() | complex() | str():
            return repr(value)
    return "None"  # a generator or a device, which says nothing of the work
