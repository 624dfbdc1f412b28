"""From the calls of logs to a sweep's tables, and an account of the calls that are passed over."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from warpfold_bench.errors import Unsupported, UsageError
from warpfold_bench.oplog.aten import reduces_or_indexes
from warpfold_bench.oplog.calls import Call, Paired, refuse_if
from warpfold_bench.oplog.coverage import Coverage, PassedOver
from warpfold_bench.oplog.reading import read_log
from warpfold_bench.spec.case import Case, Impossible
from warpfold_bench.spec.expand import complete
from warpfold_bench.spec.params import params_of
from warpfold_bench.workloads import all_ops
from warpfold_bench.workloads.lookup import op_of

Outcome = Case | str
"""A case, or why there is none."""
# What a reader meets when a call's arguments are not of the kinds that its op takes.
_MISFITS = (TypeError, ValueError, LookupError, AttributeError, ZeroDivisionError)


def keys_of_logs(paths: Sequence[Path]) -> dict[str, Any]:
    """The keys `cases` and `coverage` of a sweep. Several logs give their names to their cases."""
    counts: Counter[Case] = Counter()
    calls: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for path in paths:
        logged = [call for call in read_log(path) if call.count and reduces_or_indexes(call.operator)]
        for call, count, outcome, is_second_half in _outcomes(logged):
            reason = outcome if isinstance(outcome, str) else ""
            calls[call.name, reason] += count
            sizes[call.name, reason] += count * call.nbytes
            if isinstance(outcome, Case) and not is_second_half:
                counts[replace(outcome, name=path.stem if len(paths) > 1 else "")] += count
    passed_over = [PassedOver(*key, calls[key], size) for key, size in sizes.most_common() if key[1]]
    if not counts:
        found = "".join(f"; {each.op}: {each.reason}" for each in passed_over[:3])
        raise UsageError(f"{', '.join(map(str, paths))} has no reducing or indexing call that can be run{found}")
    return {
        "cases": [replace(case, calls=count).to_keys() for case, count in counts.items()],
        "coverage": asdict(Coverage(calls.total(), sizes.total(), passed_over)),
    }


def _outcomes(calls: Sequence[Call]) -> Iterator[tuple[Call, int, Outcome, bool]]:
    """Each call with how many of it have an outcome, and whether that has been given with another call already."""
    readings, left = [_read(call) for call in calls], [call.count for call in calls]
    for at, reading in enumerate(readings):
        for other, partner in enumerate(calls) if isinstance(reading, Paired) else ():
            count = min(left[at], left[other])
            if count and isinstance(readings[other], Case) and (joint := _joint(reading, partner)):
                left[at], left[other] = left[at] - count, left[other] - count
                yield from ((calls[at], count, joint, False), (partner, count, joint, True))
    for call, count, reading in zip(calls, left, readings, strict=True):
        if count:
            yield call, count, reading.otherwise if isinstance(reading, Paired) else reading, False


def _read(call: Call) -> Outcome | Paired:
    try:
        reader = next((op.aten[call.name] for op in all_ops().values() if call.name in op.aten), None)
        if reader is None:
            return "no workload has it"
        refuse_if(any(each.is_sparse for each in call.tensors), "a tensor is sparse")
        # `self` is aten's name for a first argument, and `out` only says where the result goes.
        kwargs = {"x" if name == "self" else name: value for name, value in call.kwargs.items() if name != "out"}
        reading = reader(*call.args, **kwargs)
        return reading if isinstance(reading, Paired) else _checked(reading)
    except (Unsupported, Impossible) as reason:
        return str(reason)
    except _MISFITS:
        return f"its arguments are not understood (line {call.line})"


def _joint(reading: Any, partner: Call) -> Case | None:
    try:
        case = reading.joined_with(partner)
        return case and _checked(case)
    except (Unsupported, Impossible, *_MISFITS):
        return None


def _checked(case: Case) -> Case:
    """A log has no values, so each op gets its usual ones. No call waits to check its indices, as PyTorch's do not."""
    op = op_of(case)
    params = {name: op.params[name].read(value) for name, value in params_of(case.params).items()}
    mode = "drop" if "mode" in op.keys else case.mode
    return complete(replace(case, values=op.usual_values, mode=mode).with_params(**params), op)
