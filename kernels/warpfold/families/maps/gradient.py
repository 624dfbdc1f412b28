"""The gradients of softmax, the norms and the loss are further stages."""

from warpfold.backends.base import Array
from warpfold.backends.namespaces import dtype_name
from warpfold.call import run
from warpfold.families.maps.cross_entropy import CROSS_ENTROPY_GRADIENT, SAVED
from warpfold.families.maps.fixed_norm import FIXED_NORM_GRADIENT
from warpfold.families.maps.norms import NORM, NORM_GRADIENT
from warpfold.families.maps.softmax import SOFTMAX_GRADIENT
from warpfold.rule import Forward, Named, Recorded, Rule

_STATISTICS = [f"statistic {i}" for i in range(4)]


def _softmax(call: Forward) -> Recorded:
    y, settings = call.run(), (call.request.function, call.request.axis, dtype_name(call.inputs["x"]))
    return Recorded(y, {"y": y}, lambda kept, dy: {"x": run(SOFTMAX_GRADIENT, settings, (kept["y"], dy))})


def _norm(call: Forward) -> Recorded:
    (function, axis, eps, dtype, saves), wanted = call.request, call.wanted
    if saves:
        raise TypeError("a norm's saved statistics have no gradient")
    y, *saved = run(NORM, (function, axis, eps, dtype, True), tuple(call.inputs.values()))
    gives_moments = function == "batch_norm"
    result = (y, saved.pop(0), saved.pop(0)) if gives_moments else y
    settings = ("layer_norm" if gives_moments else function, axis, wanted)

    def pullback(kept: Named, dy: Array) -> Named:
        x, weight, bias, *statistics = kept.values()
        gradients = run(NORM_GRADIENT, settings, (x, weight, bias, dy[0] if gives_moments else dy, *statistics))
        return dict(zip(wanted, gradients, strict=True))

    return Recorded(result, call.inputs | dict(zip(_STATISTICS, saved, strict=False)), pullback)


def _fixed_norm(call: Forward) -> Recorded:
    settings, wanted = call.settings, tuple(name for name in call.wanted if name not in ("mean", "variance"))

    def pullback(kept: Named, dy: Array) -> Named:
        return dict(zip(wanted, run(FIXED_NORM_GRADIENT, (*settings, wanted), (*kept.values(), dy)), strict=True))

    return Recorded(call.run(), call.inputs, pullback)


def _cross_entropy(call: Forward) -> Recorded:
    loss, *saved = call.run(True)
    counted = saved.pop(0) if call.request.reduction == "mean" else None
    settings = call.request._replace(mode="drop")

    def pullback(kept: Named, dy: Array) -> Named:
        logits, target, *others = kept.values()
        return {"logits": run(CROSS_ENTROPY_GRADIENT, tuple(settings), (logits, target, dy, *others))}

    statistics = dict.fromkeys(SAVED) | dict(zip(SAVED, saved, strict=False))
    return Recorded(loss, call.inputs | {"counted": counted} | statistics, pullback)


RULES: dict[str, Rule] = {
    "softmax": _softmax,
    "norm": _norm,
    "fixed_norm": _fixed_norm,
    "cross_entropy": _cross_entropy,
}
