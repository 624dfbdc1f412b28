"""Times along a numeric parameter of an op or of a kernel, with all else the same."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import split_params
from warpfold_bench.spec.params import Value, params_of, params_text
from warpfold_bench.workloads import op_named


@dataclass(frozen=True)
class Scan:
    parameter: str
    title: str
    """The case, without the parameter."""
    curves: "dict[str, pd.Series[float]]"
    """Each implementation's times by the parameter's value, the fastest first."""
    levels: dict[str, float]
    """Beside a kernel's parameter, the time of each implementation that has none."""

    @property
    def swing(self) -> float:
        return max(float(times.max() / times.min()) for times in self.curves.values())


def parameter_scans(rows: pd.DataFrame) -> list[Scan]:
    """First those where the parameter changes the time most."""
    rows = rows[rows["counted_us"].notna()]
    has_params = (rows["params"] != "") | rows["impl"].map(lambda impl: bool(split_params(impl)[1])).astype(bool)
    rows = rows[rows["op"].isin(rows.loc[has_params, "op"])]
    points: dict[tuple[str, Case], dict[str, dict[Value, float]]] = {}
    plain: dict[Case, dict[str, float]] = {}
    for row in rows.to_dict("records"):
        case = Case.from_row(row)
        if not split_params(row["impl"])[1]:
            plain.setdefault(case, {})[row["impl"]] = row["counted_us"]
        for name, value, rest, impl in _parameters(case, row["impl"]):
            if type(value) in (int, float):
                points.setdefault((name, rest), {}).setdefault(impl, {})[value] = row["counted_us"]
    scans = []
    for (name, case), of_impls in points.items():
        if any(len(times) > 1 for times in of_impls.values()):
            fastest_first = sorted(of_impls.items(), key=lambda item: min(item[1].values()))
            curves = {impl: pd.Series(times).sort_index() for impl, times in fastest_first}
            levels = {impl: time for impl, time in plain.get(case, {}).items() if impl not in curves}
            op = case.workload or case.op.rpartition(":")[2]
            scans.append(Scan(name, f"{op} {case.dtype} {case.layout}", curves, levels))
    return sorted(scans, key=lambda scan: -scan.swing)


def _parameters(case: Case, impl: str) -> Iterator[tuple[str, Value, Case, str]]:
    """Each one's name and value, and the case and the implementation without it."""
    kernel, text = split_params(impl)
    given, own = params_of(case.params), params_of(text)
    defaults = {} if case.is_users else {name: param.default for name, param in op_named(case.op).params.items()}
    for name, value in (defaults | given).items():
        yield name, value, replace(case, params=_without(given, name)), impl
    for name, value in own.items():
        yield name, value, case, f"{kernel}@{_without(own, name)}".removesuffix("@")


def _without(params: dict[str, Value], name: str) -> str:
    return params_text({other: value for other, value in params.items() if other != name})
