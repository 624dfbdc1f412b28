"""A user's own CUDA kernel, which runs on a GPU, on the emulator, or under an estimate."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpfold import emulator, nvrtc


class RawKernel:
    """Called as CuPy's is. It goes through CuPy on CuPy's arrays, and through the emulator on NumPy's.

    `name` is that of an `extern "C" __global__` function, and `options` are NVRTC's. Subnormals are kept.
    """

    def __init__(self, source: str, name: str, options: Sequence[str] = ()) -> None:
        if any(option.startswith(("-I", "--include-path", "-include", "--pre-include")) for option in options):
            raise ValueError("options: compiled kernels are cached by their source, so paste your headers into it")
        self.source, self.name, self.options = source, name, tuple(options)
        self._loaded: dict[int, Any] = {}

    def __call__(
        self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], shared_mem: int = 0, stream: Any = None
    ) -> None:
        cupy = sys.modules.get("cupy")
        if cupy and any(isinstance(argument, cupy.ndarray) for argument in args):
            self._on_gpu(cupy, shared_mem)(grid, block, args, shared_mem=shared_mem, stream=stream)
            return
        arguments = [_as_numpy(argument) for argument in args]
        shape = _three(grid, "grid"), _three(block, "block")
        emulator.launch(self._named_source(), self.name, self._options(), *shape, arguments, shared_mem)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": {}}

    def _named_source(self) -> str:
        return f'#line 1 "{self.name}.cu"\n{self.source}'

    def _options(self) -> tuple[str, ...]:
        headers = nvrtc.header_options() if "#include" in self.source else ()
        return ("--std=c++17", "--no-source-include", *headers, *self.options)

    def _on_gpu(self, cupy: Any, shared_bytes: int) -> Any:
        ordinal = cupy.cuda.runtime.getDevice()
        if ordinal not in self._loaded:
            cubin = nvrtc.compile_cubin(
                self._named_source(), f"sm_{cupy.cuda.Device().compute_capability}", self._options()
            )
            self._loaded[ordinal] = cupy.RawModule(path=str(cubin)).get_function(self.name)
        kernel = self._loaded[ordinal]
        if shared_bytes and shared_bytes > kernel.max_dynamic_shared_size_bytes:
            kernel.max_dynamic_shared_size_bytes = shared_bytes
        return kernel


def _as_numpy(argument: Any) -> Any:
    """Python's numbers are 64 bits wide, as in CuPy, and None is a null pointer."""
    if isinstance(argument, np.ndarray | np.generic):
        return argument
    if argument is None or isinstance(argument, int | float | complex):
        return np.array(0 if argument is None else argument)[()]
    raise TypeError(f"a kernel takes arrays of CuPy or NumPy, and numbers; not {type(argument).__name__}")


def _three(sizes: Sequence[int], name: str) -> tuple[int, int, int]:
    if not isinstance(sizes, tuple | list) or not 1 <= len(sizes) <= 3:
        raise TypeError(f"{name} must be a tuple of one to three sizes, not {sizes!r}")
    x, y, z, *_ = map(operator.index, (*sizes, 1, 1))
    return x, y, z
