"""Numbers and names as text, the same in every view."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from warpfold_bench.spec.case import Case
from warpfold_bench.spec.impls import ESTIMATE
from warpfold_bench.store import Header
from warpfold_bench.views.palette import SHARE_STEPS

MISSING = "–"
Record = Mapping[Any, Any]
"""A row of a DataFrame, as `to_dict("records")` gives it."""

_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_DEVICE_MARKS = {
    "cpu": "CPU run: not GPU figures",
    "emulator": "Emulator run: checked, not timed",
    ESTIMATE: "Estimate: not measured, and not checked",
}


def printable(text: str) -> str:
    """Without the control characters and stray bytes that would steer a terminal or break a page."""
    return _CONTROL.sub("", text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def figure(value: float) -> str:
    """Three significant digits, never in exponent form for a size that occurs."""
    if math.isnan(value):
        return MISSING
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    if math.isnan(value):
        return MISSING
    for unit in units:
        if value < 999.5 or unit == units[-1]:
            break
        value /= step
    return f"{value:.0f} {unit}" if unit == "B" or value == 0 else f"{figure(value)} {unit}"


def duration(microseconds: float) -> str:
    return _scaled(microseconds, 1000, ("µs", "ms", "s"))


def size(byte_count: float) -> str:
    return re.sub(r"\.0+ ", " ", _scaled(byte_count, 1024, ("B", "KiB", "MiB", "GiB", "TiB")))


def percent(share: float) -> str:
    if math.isnan(share):
        return MISSING
    return f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def heat_label(share: float) -> str:
    """A percentage in at most three characters."""
    return "<1" if share < 0.005 else f"{min(100 * share, 999):.0f}"


def share_steps() -> list[str]:
    """What each of a heat map's colours stands for."""
    return [f"under {percent(SHARE_STEPS[0])}", *(f"from {percent(step)}" for step in SHARE_STEPS)]


def times(ratio: float) -> str:
    if math.isnan(ratio):
        return MISSING
    return f"{ratio:.2f}×" if 0.095 <= ratio < 9.995 else f"{ratio:.2g}×" if ratio < 1 else f"{figure(ratio)}×"


def error(ratio: float) -> str:
    """An error over its bound."""
    if 0.995 <= ratio < 1:
        return "<1"  # rounding a result takes nearly all of its bound, and must not look like a miss
    return figure(ratio) if math.isnan(ratio) or 1 < ratio < 1e6 else f"{ratio:.2g}"


def change(ratio: float) -> str:
    return MISSING if math.isnan(ratio) else f"{ratio - 1:+.1%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short_dtype(dtype: str) -> str:
    return dtype.replace("float", "f").replace("uint", "u").replace("int", "i")


def short_op(op: str) -> str:
    """Users' instructions without their files."""
    return one_line("+".join(member.rpartition(":")[2] for member in op.split("+")))


def short_impl(impl: str) -> str:
    """A user's `FILE.py:FUNCTION` without its folders."""
    return one_line(impl.rpartition("/")[2])


def repeat_flags(row: Record, impls: Iterable[str]) -> list[str]:
    """The arguments of `sweep` that measure a row's case again, on the same values and by the same method."""
    options = [*(("--impl", impl) for impl in impls), ("--device", row["device_kind"])]
    if row["device_kind"] == ESTIMATE:
        options[-1] = "--estimate", row["device_sku"].removeprefix(f"{ESTIMATE}-")
    options += [("--timer", row["timer"])] if row["device_kind"] == "cuda" else []
    options += [("--cache", row["cache"])] if row["cache"] != "cold" else []
    options += [("--seed", str(row["seed"]))] if row["seed"] else []
    return [*Case.from_row(row).flags, *chain.from_iterable(options)]


def repeat_command(row: Record) -> str:
    return shlex.join(["warpfold", "sweep", *repeat_flags(row, [row["impl"]])])


def device_mark(header: Header) -> str:
    """What keeps a run without a GPU from being taken for one with."""
    return _DEVICE_MARKS.get(header.device.kind, "")


def timing(header: Header) -> str:
    if header.timer == ESTIMATE:
        return f"estimated for a {header.cache} cache"
    return "untimed" if header.timer == "none" else f"{header.timer} timer, {header.cache} cache"


def versions(header: Header) -> str:
    driver = {"driver": header.device.driver} if header.device.driver else {}
    commit = {"commit": header.commit} if header.commit else {}
    if header.warpfold_commit and header.warpfold_commit != header.commit:
        commit["warpfold commit"] = header.warpfold_commit
    return one_line(", ".join(f"{name} {version}" for name, version in (header.versions | driver | commit).items()))
