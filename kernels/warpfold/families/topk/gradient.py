"""The gradient of top-k: each result's goes back to the position that it came from."""

from warpfold.backends.base import Array
from warpfold.backends.namespaces import dtype_name, zeros
from warpfold.families.indexing.functions import scatter
from warpfold.rule import Forward, Named, Recorded, Rule


def _topk(call: Forward) -> Recorded:
    result, axis, x = call.run(), call.request.axis, call.inputs["x"]
    shape, dtype = tuple(x.shape), dtype_name(x)

    def pullback(kept: Named, dy: tuple[Array, None]) -> Named:
        dx = zeros(shape, dtype, dy[0])
        # No position is out of range, so there is no need to wait for a check.
        return {"x": scatter(dx, kept["indices"], dy[0], axis, mode="drop", unique_indices=True)}

    return Recorded(result, {"indices": result[1]}, pullback)


RULES: dict[str, Rule] = {"topk": _topk}
