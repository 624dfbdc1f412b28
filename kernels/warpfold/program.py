"""What a planner hands a backend: kernels, their launch shapes and their packed parameters.

A kernel's source holds structure only. Sizes and strides travel in one struct, whose C++ declaration and bytes
are both made here from one dictionary, so the two cannot disagree.
"""

import re
import struct
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from warpfold.space import Space, round_up
from warpfold.variant import DoesNotFit

# Counts and offsets below this use 32-bit arithmetic. The margin below 2^31 lets loops step past their end.
NARROW_LIMIT = (1 << 31) - (1 << 27)
# Words that are zero before a launch and that kernels leave at zero. Each stream has its own.
COUNTER_WORDS = 1 << 16
WARP = 32
MAX_GRID = ((1 << 31) - 1, 65535)

_HEADERS = Path(__file__).parent / "csrc"
_INCLUDE = re.compile(r'#include "(.+)"')


class Divisor(NamedTuple):
    value: int


class Offsets(NamedTuple):
    of: tuple[int, ...]


Field: TypeAlias = int | float | Divisor | Offsets | Space


class Kernel(NamedTuple):
    name: str
    outline: str  # its source, with the #include lines not yet expanded

    @property
    def source(self) -> str:
        return expand_includes(self.outline, _HEADERS, "generated", set())


class InScratch(NamedTuple):
    """A place in a program's scratch memory."""

    offset: int  # in bytes


class Launch(NamedTuple):
    kernel: Kernel
    grid: tuple[int, int]
    threads: int
    shared_bytes: int
    parameters: bytes
    # What it takes in place of the call's pointers: some of them, by number, and places in scratch.
    pointers: tuple[int | InScratch, ...] | None = None


class Program(NamedTuple):
    """Every launch takes the call's pointers or its choice of them, then scratch, counters and its parameters."""

    launches: tuple[Launch, ...] = ()
    scratch_bytes: int = 0
    counter_words: int = 0
    table: bytes | None = None  # if the input is a list: what follows the addresses in its table
    first_to_write: int = -1  # of an indexed write, counted from the end: earlier launches leave its table alone


class Arena:
    """Hands out pieces of the scratch memory."""

    def __init__(self) -> None:
        self.size = 0

    def take(self, count: int, unit: int) -> int:
        """Where `count` things of `unit` bytes start, in those units."""
        start, self.size = self.size, self.size + round_up(count * unit, 16)
        return start // unit


class KernelResources(NamedTuple):
    """What one launch of a plan takes, as the compiler reports it."""

    name: str
    registers: int
    shared_bytes: int
    spill_bytes: int
    threads: int
    blocks: int


def make_launch(
    name: str,
    header: str,
    definitions: str,
    constants: Mapping[str, int],
    fields: Mapping[str, Field],
    *,
    wide: bool,
    grid: tuple[int, int],
    threads: int,
    shared_bytes: int = 0,
) -> Launch:
    """A launch of the kernel in `header`, which is compiled after `definitions`, `constants` and `Params`."""
    if grid[0] > MAX_GRID[0] or grid[1] > MAX_GRID[1]:
        raise DoesNotFit(
            f"the problem is too large: it needs {grid[0]:,} × {grid[1]:,} blocks, more than a grid can have"
        )
    bits = 64 if wide else 32
    outline = "\n".join(
        [
            f"#define KERNEL_NAME {name}",
            "namespace warpfold {",
            '#include "core/types.cuh"',
            f"using Index = u{bits};",
            f"using Offset = i{bits};",
            '#include "core/space.cuh"',
            definitions,
            *(
                f"constexpr {type(value).__name__} {constant} = {str(value).lower()};"
                for constant, value in constants.items()
            ),
            declared("Params", fields),
            f'#include "{header}"',
            "}",
        ]
    )
    parameters = packed(fields, wide)
    return Launch(Kernel(name, outline), grid, threads, shared_bytes, parameters + bytes(-len(parameters) % 8))


def declared(name: str, fields: Mapping[str, Field]) -> str:
    """A struct of these fields. Doubles go first, so that it has no padding inside."""
    ordered = sorted(fields.items(), key=lambda item: not isinstance(item[1], float))
    return "\n".join(
        [f"struct {name} {{", *(f"    {_declared_type(value)} {field};" for field, value in ordered), "};"]
    )


def packed(fields: Mapping[str, Field], wide: bool) -> bytes:
    """The bytes of that struct."""
    bits, doubles = 64 if wide else 32, [value for value in fields.values() if isinstance(value, float)]
    others = (value for value in fields.values() if not isinstance(value, float))
    words = [word % (1 << bits) for value in others for word in _words(value, bits)]
    return struct.pack(f"={len(doubles)}d{len(words)}{'Q' if wide else 'I'}", *doubles, *words)


def needs_wide_indices(*extents: int) -> bool:
    return max(extents) >= NARROW_LIMIT


def _declared_type(value: Field) -> str:
    if isinstance(value, Space):
        return f"Space<{max(len(value.axes), 1)}, {len(value.origin)}>"
    if isinstance(value, Offsets):
        return f"Offsets<{len(value.of)}>"
    return "Divisor" if isinstance(value, Divisor) else "double" if isinstance(value, float) else "Index"


def _words(value: Field, bits: int) -> Iterator[int]:
    if isinstance(value, Space):
        inner_first = value.axes[::-1] or (value.inner,)
        yield value.size
        yield from value.origin
        for axis in inner_first:
            yield from _words(Divisor(axis.size), bits)
        for axis in inner_first:
            yield from axis.strides
    elif isinstance(value, Divisor):
        divisor = max(value.value, 1)
        shift = (divisor - 1).bit_length()
        yield from (divisor, (((1 << shift) - divisor) << bits) // divisor + 1, shift)
    elif isinstance(value, Offsets):
        yield from value.of
    elif abs(value) >= 1 << bits:
        raise DoesNotFit(f"the problem is too large: {value:,} does not fit an offset of {bits} bits")
    else:
        yield int(value)


def expand_includes(text: str, folder: Path, file: str, seen: set[str]) -> str:
    """One self-contained source, whose #line marks let compilers name the original files."""
    lines = [f'#line 1 "{file}"']
    for number, line in enumerate(text.splitlines(), start=1):
        include = _INCLUDE.fullmatch(line)
        if include and include[1] not in seen:
            seen.add(include[1])
            lines.append(expand_includes(_read(folder / include[1]), folder, include[1], seen))
            lines.append(f'#line {number + 1} "{file}"')
        else:
            lines.append("" if include or line == "#pragma once" else line)
            # A header's skipped branch has its marks skipped too. Users' source has marks of its own.
            if file.endswith(".cuh") and line.startswith(("#else", "#elif", "#endif")):
                lines.append(f'#line {number + 1} "{file}"')
    return "\n".join(lines)


@cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
