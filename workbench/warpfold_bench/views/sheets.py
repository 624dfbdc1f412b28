"""The tables of a summary, worded once for the terminal and the report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from warpfold_bench.analysis.devices import Pair
from warpfold_bench.analysis.results import Results
from warpfold_bench.analysis.summary import FASTEST_PEER, LEVEL, Summary, WorstBy
from warpfold_bench.spec.impls import ESTIMATE, VARIANT_PREFIX, role_of
from warpfold_bench.store.provenance import KERNELS, kernel_digest
from warpfold_bench.views import formats
from warpfold_bench.views.formats import MISSING, Record
from warpfold_bench.views.sheet import Cell, Sheet, Tone

DETAILS = ("Kernel", "Command")
_FAILURES_A_PEER = 3
_MOST_CONTENDER_COLUMNS = 4
WORST_KINDS: dict[WorstBy, tuple[str, str]] = {
    "speed_up": ("Behind a rival", "by speed-up over the fastest rival"),
    "share": ("Furthest from the ceiling", "by share of the ceiling"),
    "lost_us": ("Most time lost", "by time beyond the ceiling's or a rival's"),
}


def first_of(shown: int, total: int) -> str:
    return f"{shown:,} of {total:,}" if shown < total else ""


def speedup_cell(ratio: float) -> Cell:
    return Cell(formats.times(ratio), "good" if ratio > LEVEL else "warning" if ratio < 1 / LEVEL else "")


def case_cell(row: Record) -> Cell:
    return Cell(row["title"], case=row["key"])


def status_cell(row: Record) -> Cell:
    if row["failed"]:
        return Cell(row["status"], "warning" if row["role"] == "peer" else "bad")
    return Cell(row["status"], "" if row["status"] == "ok" else "quiet")


def time_cell(row: Record, wrong: str = "wrong") -> Cell:
    """The time, or what stands in its place."""
    if math.isnan(row["counted_us"]):
        return Cell("checked") if row["status"] == "ok" else status_cell(row)
    time = "≈" * (row["status"] == "estimated") + formats.duration(row["counted_us"])
    return Cell(f"{time} {wrong}", "warning") if row["failed"] else Cell(time)


def bandwidth(row: Record) -> str:
    return MISSING if math.isnan(row["counted_us"]) else formats.figure(row["gbps"])


def _details(row: Record) -> dict[str, str]:
    return dict(zip(DETAILS, (row["kernel_sku"], formats.repeat_command(row)), strict=True))


def _speedup(summary: Summary, impl: str, peer: str) -> tuple[Cell, str]:
    """The geometric mean, and the median."""
    mean, median = (table[peer][impl] for table in (summary.speedups, summary.median_speedups))
    return speedup_cell(mean), formats.times(median)


def is_estimate(summary: Summary) -> bool:
    return summary.results.header.device.kind == ESTIMATE


def verdict(summary: Summary, impl: str) -> str:
    """One implementation's standing, in a line: against the fastest peer of each case, and against the ceiling."""
    row = summary.standings.to_dict("index")[impl]
    if not row["timed"]:
        return f"right on {row['ok']:,} of {formats.count(row['ok'] + row['failed'], 'case')}, none timed"
    said = []
    for peer in summary.speedups.T[impl].drop(impl, errors="ignore").dropna().index[:1]:
        mean, median = _speedup(summary, impl, peer)
        said.append(f"{mean.text} {'the ' * (peer == FASTEST_PEER)}{peer} (median {median})")
    return ", ".join([*said, f"{formats.percent(row['share'])} of the ceiling{', by estimate' * is_estimate(summary)}"])


def ceiling_note(summary: Summary) -> str:
    """What the ceiling is, and how the subjects stand to it and to the data sheet."""
    said = []
    for impl in filter(summary.timed_subjects.__contains__, summary.leaders):
        row = summary.standings.to_dict("index")[impl]
        note = (
            f"{formats.short_impl(impl)} beats it on {row['above_ceiling']:,} of {formats.count(row['timed'], 'case')}"
        )
        if peak := summary.peak_gbps:
            note += f", and averages {formats.percent(row['gbps'] / peak)} of the data sheet's {peak:,.0f} GB/s"
        said.append(note)
    when = "in the reference runs" if is_estimate(summary) else "in the same run"
    ceiling = f"The ceiling is a plain read of as many bytes (a copy, for ops that write as much), timed {when}"
    return f"{ceiling}: {'; '.join(said)}." if said else ""


def standings(summary: Summary) -> Sheet:
    """Implementations down. Each of a few contenders has a column, of its speed-up over the peer in that line."""
    table, peers = summary.standings.to_dict("index"), list(summary.speedups.columns)
    ours = [impl for impl, row in table.items() if not row["is_peer"]]
    contenders = [str(impl) for impl in ours if table[impl]["timed"]]
    crowd = contenders if len(contenders) > _MOST_CONTENDER_COLUMNS else []
    contenders = [] if crowd else contenders
    shortened = len(set(map(formats.short_impl, contenders))) == len(contenders)
    records, done = [], "Estimated" if is_estimate(summary) else "Right"
    for impl in dict.fromkeys([*ours, *(peers if contenders else ()), *table]):
        record: dict[str, str | Cell] = {"Impl": str(impl), done: "", "Ceiling": ""}
        if row := table.get(impl):
            tone: Tone = "" if not row["failed"] else "warning" if row["is_peer"] else "bad"
            record[done] = Cell(f"{row['ok']:,}/{row['ok'] + row['failed']:,}", tone)
            record["Ceiling"] = formats.percent(row["share"]) if row["timed"] or not row["ok"] else "untimed"
        if crowd and peers:
            mean, median = _speedup(summary, str(impl), peers[0])
            record[f"vs {peers[0]}"] = mean._replace(text=f"{mean.text} ({median})") if impl in crowd else ""
        for contender in contenders:
            column = formats.short_impl(contender) if shortened else contender
            record[column] = ""
            if impl in peers:
                mean, median = _speedup(summary, contender, str(impl))
                record[column] = mean._replace(text=f"{mean.text} ({median})")
        records.append(record)
    if not (contenders and peers):
        return Sheet.of("Standings", records, ("Impl",), "geometric means" + " (medians)" * bool(crowd and peers))
    wins = [f"{table[impl]['wins']:,}/{table[impl]['contests']:,}" for impl in contenders]
    records.append(dict(zip(records[0], ["cases won", "", "", *wins], strict=True)))
    return Sheet.of("Standings", records, ("Impl",), "geometric means (medians); × is a speed-up over that peer")


def worst(summary: Summary, count: int, by: WorstBy = "lost_us", *, details: bool = False) -> Sheet:
    several = len(summary.timed_subjects) > 1
    records = [
        {
            "Case": case_cell(row),
            "Impl": formats.short_impl(row["impl"]) if several else "",
            "Time": time_cell(row),
            "Lost": "≈" * is_estimate(summary) + formats.duration(row["lost_us"]),
            "Ceiling": formats.percent(row["share"]),
            "vs best": speedup_cell(row["speed_up"]) if row["rival"] else "",
            "Best": formats.short_impl(row["rival"]),
            "Limit": row["limit"],
            **(_details(row) if details else {}),
        }
        for row in summary.worst(count, by).to_dict("records")
    ]
    title, order = WORST_KINDS[by]
    remark = ", ".join(filter(None, [first_of(count, len(summary.worst(len(summary.rows), by))), order]))
    return Sheet.of(title, records, ("Case", "Impl", "Best", "Limit", *DETAILS), remark)


def cases(results: Results, impl: str, rows: pd.DataFrame, *, each_peer: bool) -> Sheet:
    """Every case of one implementation, beside each rival's time or only the fastest."""
    frame = results.frame
    is_rival = (frame["role"] == "peer") | (frame["time_us"].notna() & (role_of(impl) == "peer"))
    peer_rows = frame[is_rival & (frame["impl"] != impl) & frame["key"].isin(rows["key"])]
    peer_cells = {(row["key"], row["impl"]): time_cell(row) for row in peer_rows.to_dict("records")}
    peers = list(peer_rows["impl"].unique())
    timed = rows["time_us"].notna().any()
    records = []
    for row in rows.to_dict("records"):
        record: dict[str, str | Cell] = {"Case": case_cell(row)}
        if timed:
            record["Time"] = time_cell(row)
            record["GB/s"] = bandwidth(row)
            record["GFLOP/s"] = gflops(row)
            record["Ceiling"] = formats.percent(row["share"])
            if each_peer or len(peers) == 1:
                record |= {peer: peer_cells.get((row["key"], peer), MISSING) for peer in peers}
            elif peers:
                record["Best"] = peer_cells.get((row["key"], row["rival"]), MISSING)
            record["Speed-up"] = speedup_cell(row["speed_up"]) if peers else ""
            record["Limit"] = row["limit"]
        else:
            record["Result"] = status_cell(row)
            record["Error/bound"] = formats.error(row["error_ratio"]) if row["status"] in ("ok", "wrong") else ""
        records.append(record)
    return Sheet.of(impl, records, ("Case", "Result", "Limit"), "" if timed else "not timed")


def failures(rows: pd.DataFrame, count: int, *, details: bool = False) -> Sheet:
    """Of `Summary.failures`. A peer can be wrong on a whole dtype, so unless `count` admits all, each gets a few."""
    shown = rows
    if len(rows) > count:
        shown = rows[(rows["role"] != "peer") | (rows.groupby("impl").cumcount() < _FAILURES_A_PEER)].head(count)
    records = [
        {
            "Status": status_cell(row),
            "Impl": row["impl"],
            "Case": case_cell(row),
            "Reason": formats.one_line(row["reason"]),
            **(_details(row) if details else {}),
        }
        for row in shown.to_dict("records")
    ]
    return Sheet.of(
        "Wrong or failed", records, ("Status", "Impl", "Case", "Reason", *DETAILS), first_of(len(shown), len(rows))
    )


def not_run(summary: Summary, count: int) -> Sheet:
    records = [
        {
            "Impl": row["impl"],
            "Cases": f"{row['cases']:,}",
            "Why": formats.one_line(f"{row['status']}: {row['reason']}".removesuffix(": ")),
        }
        for row in summary.not_run.head(count).to_dict("records")
    ]
    return Sheet.of("Not run", records, ("Impl", "Why"), first_of(count, len(summary.not_run)))


def gflops(row: Record) -> str:
    return "" if math.isnan(row["counted_us"] * row["gflops"]) else formats.figure(row["gflops"])


def _gain_cell(row: Record) -> Cell:
    if row["planned"]:
        return Cell("the planner's choice" if row["role"] == "ours" else "the baseline", "quiet")
    if math.isnan(row["gain"]):
        return Cell("")
    return speedup_cell(row["gain"]) if row["is_clear"] else Cell("within noise", "quiet")


def candidates(rows: pd.DataFrame) -> Sheet:
    """Of one case, from `Summary.candidates`."""
    records: list[dict[str, str | Cell]] = [
        {
            "variant=": formats.short_impl(row["impl"]).removeprefix(VARIANT_PREFIX),
            "Time": time_cell(row),
            "Ceiling": "" if math.isnan(row["share"]) else formats.percent(row["share"]),
            "GFLOP/s": gflops(row),
            "Gain": _gain_cell(row),
            "Limit": row["limit"],
        }
        for row in rows.to_dict("records")
    ]
    return _tuning_sheet(rows, rows["title"].iloc[0], records, formats.count(len(rows), "candidate"))


def _tuning_sheet(rows: pd.DataFrame, title: str, records: Sequence[Mapping[str, Any]], remark: str) -> Sheet:
    """A user's kernel has no planner, and no `variant=`."""
    names = {"variant=": "Kernel", "Planner": "Baseline"} if (rows["role"] == "user").any() else {}
    return Sheet.of(title, records, ("Case", "variant=", "Limit"), remark).renamed(names)


def tuning(summary: Summary, count: int) -> Sheet:
    records = [
        {
            "Case": case_cell(row),
            "Planner": "≈" * is_estimate(summary) + formats.duration(row["planned_us"]),
            "Best": time_cell(row),
            "Gain": _gain_cell(row),
            "variant=": formats.short_impl(row["impl"]).removeprefix(VARIANT_PREFIX),
        }
        for row in summary.tuning.head(count).to_dict("records")
    ]
    advice = "pass variant= to a plan to pin one" if (summary.tuning["role"] == "ours").all() else ""
    remark = "; ".join(filter(None, [first_of(count, len(summary.tuning)), advice]))
    return _tuning_sheet(summary.tuning, "Fastest candidates", records, remark)


def rivals(results: Results, key: str) -> Sheet:
    """Every implementation on one case."""
    records = [
        {
            "Impl": row["impl"],
            "Time": time_cell(row),
            "Ceiling": formats.percent(row["share"]),
            "Host": "" if math.isnan(row["host_us"]) else formats.duration(row["host_us"]),
            "Error/bound": formats.error(row["error_ratio"]),
        }
        for row in results.rows_of_case(key).to_dict("records")
    ]
    return Sheet.of("This case", records, ("Impl",))


def devices(pair: Pair) -> Sheet:
    records: list[dict[str, str | Cell]] = [
        {
            "Impl": str(impl),
            "Cases": f"{row['cases']:,.0f}",
            "Speed": speedup_cell(row["speed"]),
            "Ceiling": f"{formats.percent(row['share'])} against {formats.percent(row['first_share'])}",
        }
        for impl, row in pair.means.iterrows()
    ]
    return Sheet.of("On the cases that both timed", records, ("Impl",), "geometric means")


def caveats(summary: Summary) -> list[str]:
    """What a reader must know before trusting the figures."""
    results, said = summary.results, []
    if summary.rows.empty:
        said.append("This run has no rows." if results.frame.empty else "No row passes the filters.")
    if summary.filters:
        hidden = summary.hidden_failures["impl"].value_counts(sort=False)
        whose = ", ".join(f"{count:,} of {formats.short_impl(str(impl))}" for impl, count in hidden.items())
        kept = f"Filtered by {summary.filters}: {len(summary.rows):,} of {formats.count(len(results.frame), 'row')}."
        said.append(kept + f" That hides {formats.count(hidden.sum(), 'failure')}: {whose}." * bool(whose))
    if results.unfinished_rows:
        missing = formats.count(results.unfinished_rows, "row")
        said.append(f"Unfinished, with {missing} to go: warpfold sweep --resume RUN does the rest.")
    measured = results.header.versions.get(KERNELS)
    if measured != kernel_digest() and (summary.rows["role"] == "ours").any():
        said.append(
            f"warpfold's kernels have changed: this run measured {measured}, and {kernel_digest()} is installed."
            if measured
            else "This run does not record which of warpfold's kernels it measured; they may have changed since."
        )
    throttled = summary.rows.loc[summary.rows["throttle"] != "", "throttle"]
    if len(throttled):
        said.append(f"The GPU was throttled during {formats.count(len(throttled), 'row')} ({throttled.mode()[0]}).")
    return said
