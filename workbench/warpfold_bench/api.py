"""Sweeps from Python."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from warpfold_bench.engine.progress import Progress
from warpfold_bench.engine.runner import run_sweep
from warpfold_bench.errors import UsageError
from warpfold_bench.spec.sweep import Source, Sweep, make_sweep
from warpfold_bench.store import DEFAULT_DIRECTORY, read_header, resolve_runs
from warpfold_bench.store.locate import PathLike

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    source: Source | Sweep = None,
    /,
    *,
    out: PathLike = DEFAULT_DIRECTORY,
    resume: PathLike | None = None,
    scheduler: str | None = None,
    workers: int = 1,
    progress: Progress | None = None,
    **keys: Any,
) -> "pd.DataFrame":
    """Checks and times cases as `warpfold sweep` does, writes the run under `out`, and gives its rows as `load` would.

    `source` is a preset's name, a sweep file, a dict of its keys, a `Case` or several. `keys` are a sweep file's keys,
    and replace the source's. `impl` also takes functions, and `op` a `Workload`; they go to the worker by value:

        frame = sweep(op="sum", dtype=["f16", "f32"], shape="4096x64..4096", axes=1, impl=["warpfold", my_sum])
    """
    from warpfold_bench.store.frame import load

    run = run_to_resume(resume)
    if isinstance(source, Sweep):
        for key in source.keys.keys() & {"impl", "op"}:
            keys.setdefault(key, [source.functions.get(name, name) for name in source.keys[key]])
        source = source.keys
    planned = make_sweep(source_or_resumed(source, run), **keys)
    return load(run_sweep(planned, out=Path(out), resume=run, scheduler=scheduler, workers=workers, progress=progress))


def run_to_resume(run: PathLike | None) -> Path | None:
    """A run file, or the latest in a folder."""
    return None if run is None else resolve_runs(run)[-1]


def source_or_resumed(source: Source, run: Path | None) -> Source:
    """A resumed run knows its own sweep, so none need be named."""
    if source is not None or run is None:
        return source
    if keys := read_header(run).sweep:
        return keys
    raise UsageError(f"{run} does not say what its sweep was; name it")
