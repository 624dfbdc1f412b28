"""A compiled kernel: its code, its parameters, and the constants and variables that its source declares."""

import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from warpfold import nvrtc
from warpfold.emulator.sass.disassembly import disassemble

ARCHITECTURE = "sm_90"
SHARED_START = 1024  # the driver keeps the bytes before this
_BANKS, _BANK_BYTES, _ADDRESS_BANK, _FIRST_PARAMETER = 8, 1 << 16, 4, 0x210
_NO_BITS, _PARAMETER_RECORD, _HAS_LENGTH = 8, 0x17, 4


class _Section(NamedTuple):
    name: str
    size: int
    data: bytes


class Compiled:
    def __init__(self, source: str, name: str, options: tuple[str, ...]) -> None:
        cubin = nvrtc.compile_cubin(source, ARCHITECTURE, (*options, "-lineinfo"))
        self.source, self.name = source, name
        self.registers, self.static_shared_bytes, self.spill_bytes = nvrtc.usage(cubin, name)
        self.instructions = disassemble(cubin, name, source)
        self.listing = "\n".join(f"{one.schedule} {one.immediate} {one.text}" for one in self.instructions).encode()
        self._sections = _sections(cubin.read_bytes())
        self._named = {section.name: section for section in self._sections}
        if shared := self._named.get(f".nv.shared.{name}"):  # with the padding before dynamic shared memory
            self.static_shared_bytes = max(self.static_shared_bytes, shared.size - SHARED_START)
        self.parameters = _parameters(self._named[f".nv.info.{name}"].data)
        # __device__ variables keep their values from launch to launch.
        self.variables = {
            number: np.frombuffer(section.data.ljust(section.size, b"\0"), np.uint8).copy()
            for number, section in enumerate(self._sections)
            if section.name.startswith(".nv.global")
        }

    def constant_banks(self, arguments: list[bytes]) -> np.ndarray:
        banks = np.zeros((_BANKS + 1, _BANK_BYTES), np.uint8)  # one more, for a wide read at the very end

        def put(bank: int, offset: int, data: bytes) -> None:
            banks[bank, offset : offset + len(data)] = np.frombuffer(data, np.uint8)

        for bank in range(1, _BANKS):
            if section := self._named.get(f".nv.constant{bank}.{self.name}") or self._named.get(f".nv.constant{bank}"):
                put(bank, 0, section.data)
        if addresses := self._named.get(f".rela.nv.constant{_ADDRESS_BANK}"):
            symbols = list(struct.iter_unpack("<6xHQ8x", self._named[".symtab"].data))
            for offset, symbol, addend in struct.iter_unpack("<Q4xIq", addresses.data):
                home, value = symbols[symbol]
                if home in self.variables:
                    put(_ADDRESS_BANK, offset, struct.pack("<Q", self.variables[home].ctypes.data + value + addend))
        for (offset, size), argument in zip(self.parameters, arguments, strict=True):
            put(0, _FIRST_PARAMETER + offset, argument[:size])
        return banks


compiled = lru_cache(maxsize=256)(Compiled)


def _sections(elf: bytes) -> list[_Section]:
    table, count, names_at = struct.unpack_from("<40xQ12xHH", elf)
    headers = list(struct.iter_unpack("<II16xQQ24x", elf[table : table + 64 * count]))
    names = elf[headers[names_at][2] :]
    return [
        _Section(names[name : names.index(0, name)].decode(), size, b"" if kind == _NO_BITS else elf[at : at + size])
        for name, kind, at, size in headers
    ]


def _parameters(info: bytes) -> list[tuple[int, int]]:
    """The offset and size of each."""
    found, at = [], 0
    while at < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, at)
        if attribute == _PARAMETER_RECORD:
            offset, packed = struct.unpack_from("<6xHI", info, at + 4)
            found.append((offset, packed >> 18))
        at += 4 + (length if form == _HAS_LENGTH else 0)
    return sorted(found)
