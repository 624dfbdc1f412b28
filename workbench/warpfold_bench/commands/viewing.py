"""What the commands that read runs or look at a case share."""

import shlex
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warpfold_bench.commands.options import AXES_FLAGS, CaseFlags, Texts
from warpfold_bench.errors import UsageError
from warpfold_bench.views.files import write_files

if TYPE_CHECKING:
    import pandas as pd

    from warpfold_bench.analysis.summary import Summary
    from warpfold_bench.spec.sweep import Sweep

_MOST_COUNTED = 1000  # listing a million cases, only to refuse them, takes 20 s


@dataclass(frozen=True)
class RowFilters:
    """Picks rows of stored runs. Take it as one parameter of a command that is decorated with `flag_groups`."""

    op: Annotated[Texts, typer.Option(metavar="NAME", help="Keep only these rows; repeat to keep several.")] = None
    dtype: Annotated[Texts, typer.Option(metavar="NAME", help="float32, bf16, half, …")] = None
    shape: Annotated[Texts, typer.Option(metavar="SIZES", help="4096x1024, or a range such as 4096x64..1024.")] = None
    axes: Annotated[Texts, typer.Option(*AXES_FLAGS, metavar="SET", help="One set: 0,2 or -1; all; each.")] = None
    view: Annotated[Texts, typer.Option(metavar="NAME", help="contiguous, transposed, …")] = None
    impl: Annotated[Texts, typer.Option(metavar="NAME", help="warpfold, cupy, peers, FILE.py:FUNCTION, …")] = None
    status: Annotated[
        Texts, typer.Option(metavar="NAME", help="ok, wrong, crashed, …; or failed, for any failure.")
    ] = None
    only: Annotated[Texts, typer.Option(metavar="WORDS", help="Cases with all these words.")] = None

    def select(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        from warpfold_bench.analysis.selection import select

        return select(frame, {key: values or [] for key, values in asdict(self).items()})

    def summaries(self, runs: list[Path] | None) -> "list[Summary]":
        """One for each group of comparable runs that has a row to show, or for all if none has."""
        from warpfold_bench.analysis.results import group_runs
        from warpfold_bench.analysis.summary import Summary
        from warpfold_bench.store.frame import load_runs

        flags = shlex.join(
            word for key, values in asdict(self).items() for value in values or () for word in (f"--{key}", value)
        )
        summaries = [Summary(results, self.select(results.frame), flags) for results in group_runs(load_runs(runs))]
        return [each for each in summaries if len(each.rows) or each.results.frame.empty] or summaries


def write_output(out: Path, content: bytes, runs: Iterable[Path]) -> None:
    if out.suffix == ".jsonl" or (out.exists() and any(map(out.samefile, runs))):
        raise UsageError(f"{out} is the name of a run file, which is never replaced; choose another")
    write_files({out: content})


def named_sweep(flags: CaseFlags, most: int, **keys: object) -> "Sweep":
    """For the commands that look at cases one by one, and so have no default preset."""
    if flags == CaseFlags():
        raise UsageError("name a case as to `sweep`, such as: --op sum --shape 16384x4096 --axes 0")
    sweep = flags.sweep(_MOST_COUNTED + 1, **keys)
    cases = sweep.cases
    if len(cases) > most:
        count = f"over {_MOST_COUNTED:,}" if len(cases) > _MOST_COUNTED else len(cases)
        raise UsageError(
            f"these flags name {count} cases, and this command takes at most {most}; "
            f"narrow them, as with --only {shlex.quote(cases[0].label)}"
        )
    return sweep
