"""Fits a GPU's constants to its reference runs: `python -m warpfold_bench.estimate.calibrate h100 RUN…`.

What the emulator counts of a row is kept beside the fit, since a run's kernels do not stay the installed ones.
"""

import csv
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

import warpfold as wf
from warpfold_bench.estimate.calibration import FOLDER, Calibration
from warpfold_bench.estimate.cases import trace_case
from warpfold_bench.estimate.fitting import Observation, cross_validated, fit
from warpfold_bench.estimate.model import Hardware
from warpfold_bench.estimate.work import Work, work_of
from warpfold_bench.store import Header, Row, read_run, resolve_runs
from warpfold_bench.store.provenance import KERNELS, kernel_digest

Counts = dict[tuple[str, str], list[Work]]
"""By the digest of the kernels, which early runs lack, and the case's key."""
_LARGE_BYTES = 8e6
_SLOW, _SEEN_AS_SLOW = 0.5, 0.7


def read_counts(path: Path) -> Counts:
    counts: Counts = defaultdict(list)
    for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines() if path.exists() else []):
        counts[row["kernels"], row["case"]].append(Work(*(float(row[name]) for name in Work._fields)))
    return dict(counts)


def write_counts(path: Path, counts: Counts) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = ([*key, *(f"{value:.6g}" for value in work)] for key in sorted(counts) for work in counts[key])
        csv.writer(file, lineterminator="\n").writerows([["kernels", "case", *Work._fields], *rows])


def calibrate(gpu: str, paths: Sequence[Path], counts_file: Path) -> Calibration:
    """Counts the rows that `counts_file` lacks, if their kernels are the installed ones, and leaves out the others."""
    spec, counts = wf.ARCHITECTURES[gpu], read_counts(counts_file)
    runs = {path.name: run for path in paths if _is_usable((run := read_run(path))[0], spec)}
    repeats: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for header, rows in runs.values():
        for row in rows:
            if row.impl == "warpfold" and row.status == "ok" and row.time_us:
                repeats[header.versions.get(KERNELS, ""), row.case.key].append(row)
    if new := [key for key in repeats if key not in counts and key[0] == kernel_digest()]:
        write_counts(counts_file, counts | {key: work_of(trace_case(repeats[key][0].case).traces, spec) for key in new})
        counts = read_counts(counts_file)
    measured = [rows for key, rows in repeats.items() if counts.get(key)]
    if not measured:
        sys.exit(
            f"none of these runs is of the {spec.name}, by the cupti timer, cold, and of kernels that can be counted"
        )
    seen = [
        Observation(float(np.median([row.time_us or 0 for row in rows])), counts[key])
        for key, rows in repeats.items()
        if counts.get(key)
    ]
    headers = [header for header, _ in runs.values()]
    ceilings = {
        kind: np.median([each.ceilings[kind] for each in headers], axis=0).tolist() for kind in ("read", "copy")
    }
    clock = float(np.median([rows[0].sm_clock_mhz for rows in measured if rows[0].sm_clock_mhz]))
    hardware = Hardware(spec.sm_count, clock, ceilings)
    # Ops and dtypes of one layout are much alike, so they stay together.
    predicted = cross_validated(seen, [f"{rows[0].case.shape} {rows[0].case.axes}" for rows in measured], hardware)
    typical = [replace(rows[0], time_us=each.time_us) for rows, each in zip(measured, seen, strict=True)]
    return Calibration(gpu, sorted(runs), clock, ceilings, fit(seen, hardware), _accuracy(typical, predicted))


def _is_usable(header: Header, spec: wf.DeviceSpec) -> bool:
    """Events would add their own microseconds, and the gaps between launches."""
    return header.device.name.endswith(spec.name) and (header.timer, header.cache) == ("cupti", "cold")


def _accuracy(rows: list[Row], predicted: np.ndarray) -> dict[str, dict[str, float]]:
    times, ceilings, sizes = np.array([(row.time_us, row.ceiling_us, row.bytes) for row in rows], float).T
    errors, large = abs(predicted / times - 1), sizes >= _LARGE_BYTES
    indexes = np.array([row.case.index_shape is not None for row in rows])
    drawn = np.array([not row.case.name for row in rows])
    groups = {
        "Reductions, 8 MB or more": large & ~indexes,
        "Of those, the `random` ones": large & ~indexes & drawn,
        "Indexing, 8 MB or more": large & indexes,
        "Reductions, under 8 MB": ~large & ~indexes,
        "Indexing, under 8 MB": ~large & indexes,
    }
    accuracy = {}
    for name, members in groups.items():
        if members.any():
            median, ninetieth, worst = np.percentile(errors[members], [50, 90, 100]).round(3).tolist()
            slow = members & large & (ceilings / times < _SLOW)
            found = {"slow": int(slow.sum()), "slow_found": int((ceilings / predicted < _SEEN_AS_SLOW)[slow].sum())}
            accuracy[name] = {"cases": int(members.sum()), "median": median, "90th": ninetieth, "worst": worst, **found}
    return accuracy


def accuracy_table(calibration: Calibration) -> str:
    """In Markdown, as the manual has it."""
    lines = [
        "| Cases | Count | Median error | 90th percentile | Worst | Slow cases found |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for name, of in calibration.accuracy.items():
        found = f"{of['slow_found']} of {of['slow']}" if of["slow"] else "–"
        lines.append(
            f"| {name} | {of['cases']} | {of['median']:.1%} | {of['90th']:.1%} | {of['worst']:.0%} | {found} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    _, name, *named_runs = sys.argv
    fitted = calibrate(name, resolve_runs(named_runs), FOLDER / f"{name}-counts.csv")
    (FOLDER / f"{name}.json").write_text(json.dumps(asdict(fitted), indent=1) + "\n", encoding="utf-8")
    print(accuracy_table(fitted))
