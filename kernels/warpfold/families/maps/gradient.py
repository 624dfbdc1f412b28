"""The gradients of softmax, the norms and the loss are further stages."""

from warpfold.backends.base import Array
from warpfold.backends.namespaces import dtype_name
from warpfold.call import run
from warpfold.families.maps.cross_entropy import CROSS_ENTROPY_GRADIENT, SAVED
from warpfold.families.maps.norms import NORM, NORM_GRADIENT
from warpfold.families.maps.softmax import SOFTMAX_GRADIENT
from warpfold.rule import Forward, Named, Recorded, Rule


def _softmax(call: Forward) -> Recorded:
    y, settings = call.run(), (call.request.function, call.request.axis, dtype_name(call.inputs["x"]))
    return Recorded(y, {"y": y}, lambda kept, dy: {"x": run(SOFTMAX_GRADIENT, settings, (kept["y"], dy))})


def _norm(call: Forward) -> Recorded:
    request, wanted = call.request, call.wanted
    y, *saved = run(NORM, tuple(request._replace(saves=True)), tuple(call.inputs.values()))

    def pullback(kept: Named, dy: Array) -> Named:
        arrays = (*kept.values(),)
        gradients = run(NORM_GRADIENT, (request.function, request.axis, wanted), (*arrays[:3], dy, *arrays[3:]))
        return dict(zip(wanted, gradients, strict=True))

    return Recorded(y, call.inputs | {f"statistic {i}": array for i, array in enumerate(saved)}, pullback)


def _cross_entropy(call: Forward) -> Recorded:
    loss, *saved = call.run(True)
    counted = saved.pop(0) if call.request.reduction == "mean" else None
    settings = call.request._replace(mode="drop")

    def pullback(kept: Named, dy: Array) -> Named:
        logits, target, *others = kept.values()
        return {"logits": run(CROSS_ENTROPY_GRADIENT, tuple(settings), (logits, target, dy, *others))}

    statistics = dict.fromkeys(SAVED) | dict(zip(SAVED, saved, strict=False))
    return Recorded(loss, call.inputs | {"counted": counted} | statistics, pullback)


RULES: dict[str, Rule] = {"softmax": _softmax, "norm": _norm, "cross_entropy": _cross_entropy}
