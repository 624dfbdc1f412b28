"""What `list` prints: every name that a command takes."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import DRAWS, VALUES
from warpfold_bench.spec.dtypes import DTYPES
from warpfold_bench.spec.impls import IMPL_GROUPS, IMPLS
from warpfold_bench.spec.presets import presets
from warpfold_bench.spec.views import VIEWS
from warpfold_bench.store import find_runs, read_header
from warpfold_bench.views import formats
from warpfold_bench.views.sheet import Cell, Sheet
from warpfold_bench.workloads import all_ops


def topics(directory: Path) -> dict[str, Callable[[], Iterator[Sheet]]]:
    return {
        "ops": _ops,
        "dtypes": _dtypes,
        "inputs": _inputs,
        "presets": _presets,
        "impls": _impls,
        "gpus": _gpus,
        "runs": partial(_runs, directory),
    }


def _glossary(title: str, flag: str, meanings: Mapping[str, str], remark: str = "") -> Sheet:
    return Sheet.of(title, ({flag: name, "": text} for name, text in meanings.items()), (flag, ""), remark)


def _ops() -> Iterator[Sheet]:
    remark = "join reductions with + for a group; FILE.py:NAME is an Instruction or a Workload of yours"
    yield _glossary("Ops", "--op", {name: op.summary for name, op in all_ops().items()}, remark)
    if params := {name: param.summary for op in all_ops().values() for name, param in op.params.items()}:
        yield _glossary("Their parameters", "--param", params)


def _dtypes() -> Iterator[Sheet]:
    records = ({"--dtype": row.name, "Bytes": str(row.size), "Also": ", ".join(row.aliases)} for row in DTYPES.values())
    yield Sheet.of("Dtypes", records, ("--dtype", "Also"))


def _inputs() -> Iterator[Sheet]:
    yield _glossary("Views", "--view", {**VIEWS, "strides:4096,1": "any strides, in items"})
    yield _glossary("Values", "--values", {**VALUES, "FILE.npy": "your own array", "FILE.pt": "your own tensor"})
    yield _glossary("Indices", "--draw", DRAWS)


def _presets() -> Iterator[Sheet]:
    yield _glossary("Presets", "Preset", presets())


def _impls() -> Iterator[Sheet]:
    records: list[dict[str, str | Cell]] = [
        {
            "--impl": name,
            "": info.summary,
            "Runs on": ", ".join(info.devices),
            "Lacks": Cell(info.package if info.package and not find_spec(info.package) else "", "warning"),
        }
        for name, info in IMPLS.items()
    ]
    others = {**IMPL_GROUPS, "FILE.py:FUNCTION": "a kernel of your own"}
    records += [{"--impl": name, "": summary, "Runs on": "", "Lacks": ""} for name, summary in others.items()]
    yield Sheet.of("Implementations", records, records[0])


def _gpus() -> Iterator[Sheet]:
    from warpfold import ARCHITECTURES

    records = (
        {
            "--device": ", ".join(name for name, each in ARCHITECTURES.items() if each is spec),
            "GPU": spec.name,
            "SMs": str(spec.sm_count),
            "L2": formats.size(spec.l2_bytes),
            "Data sheet GB/s": formats.figure(spec.peak_bytes_per_second / 1e9),
        }
        for spec in dict.fromkeys(ARCHITECTURES.values())
    )
    yield Sheet.of("GPUs", records, ("--device", "GPU"), "`explain` plans for these without one")


def _runs(directory: Path) -> Iterator[Sheet]:
    records: list[dict[str, str | Cell]] = [
        {"Run": str(path), "Rows": run_progress(path)} for path in find_runs(directory)
    ]
    remark = "oldest first" if records else f"none under {directory}/; `warpfold sweep` makes one"
    yield Sheet.of("Runs", records, ("Run",), remark)


def run_progress(path: Path) -> Cell:
    """How many rows a run has, without parsing them."""
    try:
        planned = read_header(path).planned_rows
    except UsageError:
        return Cell("unreadable", "bad")
    rows = path.read_bytes().count(b"\n") - 1
    return Cell(f"{rows:,} of {planned:,}", "warning") if rows < planned else Cell(f"{rows:,}")
