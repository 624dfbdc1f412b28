"""What the planner's other candidates gain over its own choice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import VARIANT_PREFIX
from warpfold_bench.store import Row


def tuning_report(rows: Sequence[Row]) -> RenderableType:
    by_case: dict[Case, list[Row]] = defaultdict(list)
    for row in rows:
        by_case[row.case].append(row)
    return Group(*(part for case, candidates in by_case.items() for part in _of_case(case, candidates)))


def _of_case(case: Case, candidates: list[Row]) -> Iterator[RenderableType]:
    choice = next((row for row in candidates if row.planned), None)
    table = Table(Column("variant", overflow="fold"), "check", box=None, padding=(0, 2, 0, 0))
    for heading in ("µs", "gain"):
        table.add_column(heading, justify="right")
    table.add_column("")
    for row in sorted(candidates, key=lambda row: (row.status != "ok", row.time_us or 0)):
        gain = _gain(row, choice)
        time = f"{row.time_us:,.2f}" if row.time_us else ""
        remark = "the planner's choice" if row is choice else "within noise" if gain and _overlap(row, choice) else ""
        cells = (row.impl.removeprefix(VARIANT_PREFIX), row.status, time, f"{gain:.2f}×" if gain else "", remark)
        table.add_row(*map(Text, cells))
    yield Text(f"\n{case.label}", style="bold")
    yield table
    yield Text(_advice(candidates, choice))


def _advice(candidates: list[Row], choice: Row | None) -> str:
    timed = [row for row in candidates if row.status == "ok" and row.time_us]
    if len(candidates) == 1:
        return "The planner has no other candidate for this case on this device."
    if not timed:
        return "No candidate was timed."
    best = min(timed, key=lambda row: row.time_us or 0)
    gain = _gain(best, choice)
    if gain is None:
        return f"The planner's choice failed; pass variant={best.variant!r} to the plan."
    if best is choice or _overlap(best, choice):
        return "No candidate is clearly faster than the planner's choice."
    return f"For {gain:.2f}×, pass variant={best.variant!r} to the plan."


def _gain(row: Row, choice: Row | None) -> float | None:
    if choice and row.status == choice.status == "ok" and row.time_us and choice.time_us:
        return choice.time_us / row.time_us
    return None


def _overlap(row: Row, choice: Row | None) -> bool:
    """Whether the two medians' confidence intervals meet."""
    ends = [(each.time_low_us or 0, each.time_high_us or 0) for each in (row, choice) if each]
    return max(low for low, _ in ends) <= min(high for _, high in ends)
