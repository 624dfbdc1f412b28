"""The flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warpfold_bench.errors import UsageError
from warpfold_bench.spec.case import DRAWS, MODES, VALUES
from warpfold_bench.spec.views import VIEWS

if TYPE_CHECKING:
    from warpfold_bench.spec.sweep import Sweep

Texts = list[str] | None
AXES_FLAGS = ("--axes", "--axis")

_FILE_SUFFIXES = (".jsonl", ".json", ".csv", ".parquet", ".md", ".txt", ".pdf", ".png", ".svg", ".html")

Runs = Annotated[
    list[Path] | None,
    typer.Argument(metavar="RUN", help="Run files or folders of them; the latest run if left out."),
]


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=f"<{metavar}>", help=text, show_default=False)


Estimated = Annotated[str | None, _option("GPU", "Estimate the times of this GPU, which need not be here: h100.")]


@dataclass(frozen=True)
class CaseFlags:
    """Names cases. Take it as one parameter of a command that is decorated with `flag_groups`."""

    preset: Annotated[
        str | None,
        typer.Argument(metavar="PRESET|FILE.toml|LOG.txt", help="A flag replaces its key of the same name."),
    ] = None
    op: Annotated[Texts, _option("OP", "sum, mean+var, FILE.py:NAME, … Repeat any flag to sweep it.")] = None
    dtype: Annotated[Texts, _option("DTYPE", "float32, bf16, half, …")] = None
    shape: Annotated[Texts, _option("SHAPE", "4096x1024; ranges: 4096x64..1024, 100..500+100; aspect:2^24.")] = None
    axes: Annotated[Texts, _option("AXES", "One set: 0,2 or -1; all; none; each; subsets.", *AXES_FLAGS)] = None
    target: Annotated[Texts, _option("SHAPE", "The result's shape, for reduce_to.")] = None
    view: Annotated[Texts, _option("VIEW", ", ".join([*VIEWS, "strides:4096,1"]))] = None
    values: Annotated[Texts, _option("DRAW", ", ".join([*VALUES, "FILE.npy", "FILE.pt"]))] = None
    index_shape: Annotated[Texts, _option("SHAPE", "The index array's shape, or its length along the axis.")] = None
    index_dtype: Annotated[Texts, _option("DTYPE", "The index array's dtype.")] = None
    index_view: Annotated[Texts, _option("VIEW", "contiguous, or broadcast across the other axes.")] = None
    draw: Annotated[Texts, _option("DRAW", "Of the indices: " + ", ".join(DRAWS))] = None
    mode: Annotated[Texts, _option("MODE", "For indices out of range: " + ", ".join(MODES))] = None
    deterministic: Annotated[bool | None, typer.Option(help="Ask scatters for the same bits on every run.")] = None
    param: Annotated[Texts, _option("NAME=VALUES", "A key of the op or of your kernel: k=8,64; block=32..1024.")] = None
    only: Annotated[Texts, _option("WORDS", "Keep the cases whose name and label have all these words.")] = None
    random: Annotated[int | None, _option("COUNT", "Draw this many cases at random.")] = None
    max_bytes: Annotated[str | None, _option("SIZE", "Shrink larger cases to about this size: 64KB, 1GiB.")] = None
    seed: Annotated[int | None, _option("N", "Seeds the values, and the random cases.")] = None

    def sweep(self, enough: int, **others: object) -> "Sweep":
        """Lists no more cases than are `enough`."""
        from warpfold_bench.spec.sweep import read_sweep

        keys: dict[str, Any] = asdict(self) | others
        return read_sweep(keys.pop("preset"), keys, enough)


@dataclass(frozen=True)
class MeasureFlags:
    """Says where and how cases are measured."""

    device: Annotated[str | None, _option("DEVICE", "cuda, cuda:N, cpu or emulator. Default: a GPU if any.")] = None
    estimate: Estimated = None
    timer: Annotated[str | None, _option("TIMER", "On a GPU: events, or cupti (needs PyTorch).")] = None
    cache: Annotated[str | None, _option("STATE", "cold (default) or warm.")] = None
    precision: Annotated[str | None, _option("SHARE", "Sample until the median is this certain (1%).")] = None
    max_time: Annotated[float | None, _option("SECONDS", "Or for this long an implementation (0.5).")] = None
    timeout: Annotated[float | None, _option("SECONDS", "A step that takes longer has hung (120).")] = None


def require_folder(out: Path, advice: str) -> None:
    """A file's name given for a folder would silently become a folder of that name."""
    if not out.is_dir() and (out.exists() or out.suffix.lower() in _FILE_SUFFIXES):
        raise UsageError(f"--out {out} names a file; {advice}")


def flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of each dataclass parameter as flags, and hands the command the dataclass."""
    declared = inspect.signature(command, eval_str=True).parameters.values()
    groups: dict[str, Any] = {item.name: item.annotation for item in declared if is_dataclass(item.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for item in declared
        for member in (members[item.name].values() if item.name in groups else [item])
    ]

    @functools.wraps(command)
    def grouped(**flags: Any) -> None:
        built = {name: group(**{key: flags.pop(key) for key in members[name]}) for name, group in groups.items()}
        command(**built, **flags)

    grouped.__dict__["__signature__"] = inspect.Signature(flat)
    grouped.__annotations__ = {item.name: item.annotation for item in flat}
    return grouped
