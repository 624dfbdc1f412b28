"""aten's softmax, norms and loss as cases.

PyTorch's cross-entropy is two calls, `_log_softmax` and `nll_loss`, and its gradient two more. Each pair is one case,
on which PyTorch is timed making both calls. A call without its other half is never taken for the whole.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from warpfold_bench.oplog.calls import Call, Paired, Reader, Tensor, refuse_if
from warpfold_bench.spec.case import Case
from warpfold_bench.workloads.normalise.spellings import LOSS_REDUCTIONS, joined

_ONLY_WEIGHT = "only its weight's gradient is wanted"


def _with_dy(case: Case, dy: Tensor) -> Case:
    refuse_if(dy.shape != case.shape, "its gradient has another shape than its input")
    return case.with_params(dy_strides=joined(dy.strides))


def _softmax(op: str, x: Tensor, dim: int, half_to_float: bool = False) -> Case:
    refuse_if(not x.shape, "it is of one number")
    return x.case(op, [x.axis(dim)]).with_params(result_dtype="float32" if half_to_float else "same")


def _safe_softmax(x: Tensor, dim: int, dtype: str | None = None) -> Case:
    refuse_if(dtype not in (None, x.dtype), f"it converts to {dtype}")
    return _softmax("softmax", x, dim)


def _softmax_backward(op: str, dy: Tensor, y: Tensor, dim: int, input_dtype: str) -> Case:
    return _with_dy(_softmax(op, replace(y, dtype=input_dtype), dim, y.dtype != input_dtype), dy)


def _norm(op: str, x: Tensor, axes: Any, varying: Any, weight: Tensor | None, has_bias: bool) -> Case:
    case = x.case(op, axes)
    if weight is None:
        return case.with_params(weight="none")
    refuse_if(weight.dtype not in (x.dtype, "float32"), f"its weight is {weight.dtype}")
    case = case.with_params(weight=joined(varying), weight_dtype="same" if weight.dtype == x.dtype else "float32")
    return case.with_params(bias=has_bias) if op.startswith("layer_norm") else case


def _over_last(op: str, x: Tensor, shape: list[int], weight: Tensor | None, bias: Any = None, eps: Any = None) -> Case:
    axes = range(len(x.shape) - len(shape), len(x.shape))
    return _norm(op, x, axes, axes, weight, isinstance(bias, Tensor))


def _layer_norm_backward(dy: Tensor, x: Tensor, shape: Any, mean: Any, rstd: Any, weight: Any, *rest: Any) -> Case:
    bias, wanted = rest
    return _gradient(_over_last("layer_norm_gradient", x, shape, weight, bias), dy, wanted)


def _rms_norm_backward(dy: Tensor, x: Tensor, shape: Any, rstd: Any, weight: Any, wanted: list[bool]) -> Case:
    return _gradient(_over_last("rms_norm_gradient", x, shape, weight), dy, wanted)


def _gradient(case: Case, dy: Tensor, wanted: list[bool]) -> Case:
    """A weight whose gradient is not wanted, as in fine-tuning, costs next to nothing, so the case has none."""
    refuse_if(not wanted[0], _ONLY_WEIGHT)
    return _with_dy(case if any(wanted[1:]) else case.with_params(weight="none"), dy)


def _grouped(x: Tensor, groups: int) -> Tensor:
    (batch, channels, *space), (outer, step, *inner) = x.shape, x.strides
    each = channels // groups
    return Tensor((batch, groups, each, *space), x.dtype, (outer, step * each, step, *inner))


def _group_norm(x: Tensor, weight: Any, bias: Any, n: int, c: int, hxw: int, groups: int, eps: float) -> Case:
    return _norm("layer_norm", _grouped(x, groups), range(2, len(x.shape) + 1), (1, 2), weight, bias is not None)


def _group_norm_backward(dy: Tensor, x: Tensor, mean: Any, rstd: Any, weight: Any, *sizes: Any) -> Case:
    *_, groups, wanted = sizes
    case = _norm("layer_norm_gradient", _grouped(x, groups), range(2, len(x.shape) + 1), (1, 2), weight, wanted[2])
    return _gradient(case, _grouped(dy, groups), wanted)


def _but_channels(x: Tensor) -> list[int]:
    return [axis for axis in range(len(x.shape)) if axis != 1]


def _fixed_norm(op: str, x: Tensor, mean: Tensor, is_affine: bool) -> Case:
    refuse_if(mean.dtype not in (x.dtype, "float32"), f"its statistics are {mean.dtype}")
    dtype = "same" if mean.dtype == x.dtype else "float32"
    return x.case(op, _but_channels(x)).with_params(affine=is_affine, weight_dtype=dtype)


def _batch_norm(x: Tensor, weight: Any, bias: Any, *rest: Any, training: bool = True) -> Case:
    """Its overloads differ in whether running statistics and a flag come before the two numbers."""
    if next((each for each in rest if isinstance(each, bool)), training):
        return _norm("layer_norm", x, _but_channels(x), (1,), weight, bias is not None)
    return _fixed_norm("fixed_norm", x, rest[0], weight is not None)


def _batch_norm_backward(dy: Tensor, x: Tensor, weight: Any, *rest: Any) -> Case:
    training, _, wanted = rest[4:7]
    if training:
        return _gradient(_norm("layer_norm_gradient", x, _but_channels(x), (1,), weight, wanted[2]), dy, wanted)
    refuse_if(not wanted[0], _ONLY_WEIGHT)
    return _with_dy(_fixed_norm("fixed_norm_gradient", x, rest[0], any(wanted[1:])), dy)


def _cudnn_backward(x: Tensor, dy: Tensor, weight: Any, *statistics: Any) -> Case:
    return _with_dy(_norm("layer_norm_gradient", x, _but_channels(x), (1,), weight, True), dy)


def _loss(other_half: str, logs: Tensor, target: Tensor, weight: Any, reduction: int, *ignored: Any) -> Paired:
    refuse_if(weight is not None, "it has class weights")
    is_gradient, axis = other_half != "_log_softmax", min(1, len(logs.shape) - 1)

    def joined_with(call: Call) -> Case | None:
        if call.name != other_half:
            return None
        x, dim, how = call.args[is_gradient:]
        given, x = (x.dtype, replace(x, dtype=how)) if is_gradient else ("float32" if how else x.dtype, x)
        # Logits of three axes, or of more than four, reach the loss reshaped to four.
        if (given, x.size, x.shape[: axis + 1], x.axis(dim)) != (logs.dtype, logs.size, logs.shape[: axis + 1], axis):
            return None
        case: Case = x.case("cross_entropy" + "_gradient" * is_gradient, [axis], index_dtype=target.dtype)
        return case.with_params(reduction=LOSS_REDUCTIONS[reduction])

    return Paired(joined_with, f"no {other_half} of its shape goes with it")


def _loss_backward(dy: Tensor, *arguments: Any) -> Paired:
    return _loss("_log_softmax_backward_data", *arguments)


_BATCH_NORMS = (
    "native_batch_norm",
    "cudnn_batch_norm",
    "miopen_batch_norm",
    *(
        f"{name}{tail}"
        for name in ("_native_batch_norm_legit", "_batch_norm_with_update")
        for tail in ("", "_functional")
    ),
)

READERS: dict[str, Reader] = {
    **{f"_{op}": partial(_softmax, op) for op in ("softmax", "log_softmax")},
    **{f"_{op}_backward_data": partial(_softmax_backward, f"{op}_gradient") for op in ("softmax", "log_softmax")},
    "_safe_softmax": _safe_softmax,
    "native_layer_norm": partial(_over_last, "layer_norm"),
    "native_layer_norm_backward": _layer_norm_backward,
    "_fused_rms_norm": partial(_over_last, "rms_norm"),
    "_fused_rms_norm_backward": _rms_norm_backward,
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    **dict.fromkeys(_BATCH_NORMS, _batch_norm),
    **dict.fromkeys(
        ("_native_batch_norm_legit_no_training", "_batch_norm_no_update"), partial(_batch_norm, training=False)
    ),
    **dict.fromkeys(("native_batch_norm_backward", "batch_norm_backward"), _batch_norm_backward),
    **dict.fromkeys(("cudnn_batch_norm_backward", "miopen_batch_norm_backward"), _cudnn_backward),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), partial(_loss, "_log_softmax")),
    **dict.fromkeys(("nll_loss_backward", "nll_loss2d_backward"), _loss_backward),
}
