"""What `compare` prints."""

import math
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from warpfold_bench.analysis.compare import (
    BROKEN,
    FASTER,
    MENDED,
    MISSING,
    SAME,
    SLOWER,
    STILL_BROKEN,
    UNSURE,
    UNTIMED,
    VERDICTS,
    Comparison,
)
from warpfold_bench.store.frame import Run
from warpfold_bench.store.provenance import KERNELS
from warpfold_bench.views import formats
from warpfold_bench.views.formats import Record
from warpfold_bench.views.sheet import Cell, Sheet, Tone
from warpfold_bench.views.sheets import first_of
from warpfold_bench.views.terminal import STYLES, facts, sheet_view, text

_TONES: dict[str, Tone] = {
    **dict.fromkeys((BROKEN, MISSING, SLOWER), "bad"),
    **dict.fromkeys((FASTER, MENDED), "good"),
    **dict.fromkeys((UNSURE, STILL_BROKEN), "warning"),
}
_TEXT = ("Case", "Impl", "Now", "Verdict")
_NOTABLE_DRIFT = 0.03


def sides_of_runs(base: Sequence[Run], new: Sequence[Run]) -> Group:
    return Group(
        facts([("BASE", _described(base)), ("NEW", _described(new))]),
        *(text(caveat, STYLES["warning"]) for caveat in _caveats(base, new)),
    )


def sides_within(run: Run, base: str, new: str) -> Group:
    return Group(facts([("BASE", base), ("NEW", new), ("Run", _described([run]))]))


def comparison_blocks(comparison: Comparison, most: int | None) -> Iterator[RenderableType]:
    """`most` limits each list, and leaves out the cases that did not change; None lists all."""
    if abs(comparison.peer_ratio - 1) > _NOTABLE_DRIFT:
        yield text(f"The peers' times moved too, by {formats.change(comparison.peer_ratio)}.", STYLES["warning"])
    several = comparison.cases["impl"].nunique() > 1
    for verdict in reversed(VERDICTS):  # the most urgent last, where a terminal leaves it in view
        cases = comparison.cases[comparison.cases["verdict"] == verdict]
        if len(cases) and (most is None or verdict not in (SAME, UNTIMED)):
            shown = cases[:most].to_dict("records")
            records = [_record(row, several) for row in shown]
            yield sheet_view(Sheet.of(verdict.capitalize(), records, _TEXT, first_of(len(shown), len(cases))))
    means = [
        {"Impl": str(impl), "Cases": f"{row['cases']:,}", **_change(row), "Verdict": _verdict(row)}
        for impl, row in comparison.means.to_dict("index").items()
    ]
    if means:
        yield sheet_view(Sheet.of("Overall", means, _TEXT, "geometric means; + is more time in NEW"))
    yield text(", ".join(f"{count:,} {verdict}" for verdict in VERDICTS if (count := comparison.count(verdict))))


def _verdict(row: Record) -> Cell:
    return Cell(row["verdict"], _TONES.get(row["verdict"], ""))


def _change(row: Record) -> dict[str, str | Cell]:
    if math.isnan(row["ratio"]):
        return {"Change": "", "Interval": ""}
    interval = f"{formats.change(row['low'])}…{formats.change(row['high'])}"
    return {"Change": Cell(formats.change(row["ratio"]), _verdict(row).tone), "Interval": interval}


def _record(row: Record, several_impls: bool) -> dict[str, str | Cell]:
    times = {"BASE": row["base_us"], "NEW": row["new_us"]}
    now = "" if row["status"] == "ok" else f"{row['status']}: {row['reason']}".strip(": ") or "no row"
    return {
        "Case": formats.one_line(row["label"]),
        "Impl": formats.short_impl(row["impl"]) if several_impls else "",
        **{side: "" if math.isnan(time) else formats.duration(time) for side, time in times.items()},
        **_change(row),
        "Now": Cell(formats.one_line(now), _verdict(row).tone),
    }


def _described(runs: Sequence[Run]) -> str:
    header = runs[-1].header
    where = str(runs[0].path) if len(runs) == 1 else f"{len(runs)} runs, pooled as repeats"
    setup = [header.device.sku, formats.device_mark(header), formats.timing(header), formats.versions(header)]
    return f"{where}\n{'; '.join(filter(None, setup))}"


def _caveats(base: Sequence[Run], new: Sequence[Run]) -> Iterator[str]:
    headers = [run.header for run in (*base, *new)]
    if both := {run.path.resolve() for run in base} & {run.path.resolve() for run in new}:
        yield f"{min(both).name} is on both sides, which hides a change."
    if len({header.device.sku for header in headers}) > 1:
        yield "The devices differ: a change is the machines' as well as the code's."
    if len(timings := dict.fromkeys(map(formats.timing, headers))) > 1:
        yield f"The runs were not timed alike ({' and '.join(timings)}), which alone changes times."
    for side, runs in {"BASE": base, "NEW": new}.items():
        if len({(run.header.commit, run.header.versions.get(KERNELS)) for run in runs}) > 1:
            yield f"{side} pools runs of different commits or kernels."
        if any((run.frame["throttle"] != "").any() for run in runs):
            yield f"The GPU was throttled during {side}."
