"""A kernel's machine code as text, with each instruction's scheduling bits and source line."""

import json
import re
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from warpfold.disk_cache import CompileError, cached_file

_STATEMENT = re.compile(
    r'^\s*//## File "(?P<file>[^"]*)", line (?P<line>\d+)'
    r"|^\s*/\*[0-9a-f]+\*/\s+(?P<text>[^;]*?)\s*;\s*/\* 0x(?P<immediate>[0-9a-f]{8}).*\n"
    r"\s*/\* 0x(?P<upper>[0-9a-f]{16})"
    r"|^(?P<label>\S+):$",
    re.MULTILINE,
)
# The compiler's stall count, and the scoreboards that an instruction sets and waits for, are its top 23 bits.
_SCHEDULE_SHIFT = 41


class Instruction(NamedTuple):
    text: str  # branch targets are byte offsets
    schedule: int
    immediate: int  # the bits of a float in the text, which leaves out a NaN's payload
    place: str  # "kernel.cuh:62 > memory.cuh:44": the kernel's own line, then the inlined line that it comes from


def disassemble(cubin: Path, name: str, source: str) -> list[Instruction]:
    """`cubin` was compiled from `source` with -lineinfo."""

    def write(path: Path) -> None:
        command = [find_nvdisasm(), "--print-code", "--print-line-info-inline", "-hex", "--no-dataflow", str(cubin)]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if result.returncode:
            raise CompileError(f"nvdisasm failed: {result.stderr}")
        listing = result.stdout.partition(f"\n.text.{name}:\n")[2].partition("\t.section")[0]
        files = {"warpfold.cu", *re.findall(r'^#line \d+ "(.+)"', source, re.MULTILINE)}
        path.write_text(json.dumps(_parse(f"{name}:\n{listing}", files)), encoding="utf-8")

    listing = cached_file(f"instructions {cubin.name} {name}", ".json", write).read_text(encoding="utf-8")
    return [Instruction(*item) for item in json.loads(listing)]


def _parse(listing: str, files: set[str]) -> list[Instruction]:
    @cache
    def as_written(path: str) -> str:
        """The compiler puts its working folder before a name. CUDA's own headers give nothing."""
        return max((file for file in files if f"/{path}".endswith(f"/{file}")), key=len, default="")

    instructions: list[Instruction] = []
    labels: dict[str, str] = {}
    frames: list[str] = []
    place = ""
    for match in _STATEMENT.finditer(listing):
        if match["label"]:
            labels[match["label"]] = hex(16 * len(instructions))
        elif match["text"]:
            if frames:  # innermost first
                place, frames = " > ".join(dict.fromkeys([frames[-1], frames[0]])), []
            schedule, immediate = int(match["upper"], 16) >> _SCHEDULE_SHIFT, int(match["immediate"], 16)
            instructions.append(Instruction(match["text"], schedule, immediate, place))
        elif file := as_written(match["file"]):
            frames.append(f"{file}:{match['line']}")

    def resolved(text: str) -> str:
        return re.sub(r"`\((.+?)\)", lambda label: labels.get(label[1], label[1]), text) if "`" in text else text

    return [item._replace(text=resolved(item.text)) for item in instructions]


@cache
def find_nvdisasm() -> str:
    try:
        files = metadata.files("nvidia-cuda-nvdisasm") or []
    except metadata.PackageNotFoundError:
        files = []
    found = next((str(file.locate()) for file in files if file.stem == "nvdisasm"), shutil.which("nvdisasm"))
    if found is None:
        raise ImportError("nvdisasm is needed: install warpfold's cuda12 or cuda13 extra")
    return found
