"""The gradient of `reduce_many`: each array's is that of a reduction, with the statistics taken over the list."""

from math import prod
from typing import Any

from warpfold.backends.base import Array
from warpfold.backends.namespaces import dtype_name, is_float_array
from warpfold.families.many.functions import reduce_many
from warpfold.families.maps.general import apply
from warpfold.families.reductions.derivatives import chained, derivatives_of, given_dys, wide_dtype
from warpfold.rule import Forward, Named, Recorded, Rule


def _reduce_many(call: Forward) -> Recorded:
    (op, combines, _, correction), result, count = call.request, call.run(), len(call.inputs["arrays"])
    results = result if isinstance(result, tuple) else (result,)
    derivatives = derivatives_of(op, results, stands_alone=False)

    def pullback(kept: Named, dy: Any) -> Named:
        arrays, dys = [kept[f"arrays[{i}]"] for i in range(count)], given_dys(dy, derivatives)
        expression, statistics, needs = chained({i: derivatives[i] for i in dys})
        wide, total = wide_dtype(*arrays), sum(prod(array.shape) for array in arrays)
        of_sets = {f"dy{i}": one for i, one in dys.items()} | {f"result{i}": kept[f"result{i}"] for i in dys}
        of_sets |= {name: reduce_many(arrays, own, combines, dtype=wide, correction=correction) for name, own in needs}

        def applied(formula: str, i: int, dtype: str) -> Array:
            operands = {
                name: one.reshape(()) if combines else one[i : i + 1].reshape(()) for name, one in of_sets.items()
            }
            # An integer, since float() would fix a size that PyTorch is tracing.
            formula = formula.replace("taken", "(taken + 0.0)")
            numbers = {"taken": total if combines else prod(arrays[i].shape), "correction": float(correction)}
            return apply("list_gradient", formula, {"x": arrays[i], **operands}, dtype=dtype, **numbers)  # type: ignore[arg-type]

        for name, own, term in statistics:
            of_sets[name] = reduce_many([applied(term, i, wide) for i in range(count)], own, combines)
        gradients = (applied(expression, i, dtype_name(x)) if is_float_array(x) else None for i, x in enumerate(arrays))
        return {"arrays": list(gradients)}

    kept = {f"arrays[{i}]": array for i, array in enumerate(call.inputs["arrays"])}
    return Recorded(result, kept | {f"result{i}": results[i] for i in derivatives}, pullback)


RULES: dict[str, Rule] = {"reduce_many": _reduce_many}
