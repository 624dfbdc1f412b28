"""A program's calls, by what they cost in all."""

from collections.abc import Iterator

from warpfold_bench.analysis.ranking import Ranking, coverage_of, rankings
from warpfold_bench.analysis.summary import Summary
from warpfold_bench.oplog.coverage import Coverage
from warpfold_bench.spec.impls import ESTIMATE
from warpfold_bench.views import formats
from warpfold_bench.views.sheet import Cell, Sheet


def ranking_sheets(summary: Summary, limit: int) -> Iterator[Sheet]:
    """None for a run whose cases have no `calls`. Each lists at most `limit` lines."""
    about = "≈" * (summary.results.header.device.kind == ESTIMATE)
    if (coverage := coverage_of(summary)) and coverage.passed_over:
        yield passed_over(coverage, limit)
    for ranking in rankings(summary):
        yield from filter(None, (_cases(ranking, limit, about), _ops(ranking, limit, about), _savings(ranking)))


def passed_over(coverage: Coverage, limit: int) -> Sheet:
    records = [
        {
            "Op": each.op,
            "Calls": f"{each.calls:,}",
            "Bytes": formats.size(each.bytes),
            "Share": formats.percent(coverage.share_of(each)),
            "Why": each.reason,
        }
        for each in coverage.passed_over[:limit]
    ]
    remark = _some_of(limit, len(coverage.passed_over)) + "calls of the log that are no case here"
    return Sheet.of("Passed over", records, ("Op", "Why"), remark)


def _cases(ranking: Ranking, limit: int, about: str) -> Sheet:
    records = [
        {
            "Case": Cell(row["label"], case=row["key"]),
            "Of": row["name"],
            "Calls": f"{row['calls']:,.0f}",
            "Each": about + formats.duration(row["counted_us"]),
            "Total": about + formats.duration(row["total_us"]),
            "Part": formats.percent(row["part"]),
            "Ceiling": formats.percent(row["share"]),
            "Saved": _saved(row["calls"] * row["rival_us"] - row["total_us"]) if row["rival"] else "",
            "Against": formats.short_impl(row["rival"]),
            "Limit": row["limit"],
        }
        for row in ranking.cases.head(limit).to_dict("records")
    ]
    remark = (
        f"{_some_of(limit, len(ranking.cases))}{formats.short_impl(ranking.impl)}{', by estimate' if about else ''}"
    )
    return Sheet.of("Cases by calls × time", records, ("Case", "Of", "Against", "Limit"), remark)


def _ops(ranking: Ranking, limit: int, about: str) -> Sheet:
    ops = ranking.ops
    records = [
        {
            "Op": formats.short_op(str(op)),
            "Calls": f"{row['calls']:,.0f}",
            "Total": about + formats.duration(row["total_us"]),
            "Part": formats.percent(row["part"]),
            "Ceiling": formats.percent(row["least_us"] / row["total_us"]),
        }
        for op, row in [*ops.head(limit).iterrows(), (f"all {formats.count(len(ops), 'op')}", ops.sum())]
    ]
    untimed = f"without {formats.count(len(ranking.untimed), 'case')} that failed or did not run"
    return Sheet.of("Ops by calls × time", records, ("Op",), untimed if len(ranking.untimed) else "")


def _savings(ranking: Ranking) -> Sheet:
    records: list[dict[str, str | Cell]] = [
        {
            "Against": formats.short_impl(str(peer)),
            "Cases": f"{row['cases']:,.0f}/{len(ranking.rows):,}",
            "Its time": formats.duration(row["peer_us"]),
            "This time": formats.duration(row["own_us"]),
            "Saved": _saved(row["saved_us"]),
            "Speed-up": formats.times(row["speed_up"]),
        }
        for peer, row in ranking.savings.iterrows()
    ]
    remark = f"by {formats.short_impl(ranking.impl)}, in device time, on the cases that both timed"
    return Sheet.of("Saved over all the calls", records, ("Against",), remark)


def _saved(microseconds: float) -> Cell:
    amount = formats.duration(abs(microseconds))
    return Cell(amount, "good") if microseconds >= 0 else Cell(f"−{amount}", "warning")


def _some_of(limit: int, count: int) -> str:
    return f"the first {limit:,} of {count:,}; " if count > limit else ""
