"""How the host learns that a kernel met a bad value, such as an index out of range."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from warpfold.backends.base import Array, KernelBackend, Runner, Workspace

# The words that report a fault start out as whatever their memory held; a random start cannot match that.
_tokens = itertools.count(int.from_bytes(os.urandom(7)) + 1)
_NO_FAULT_WORDS: tuple[Any, ...] = (None, None, None)


def reporting_faults(
    backend: KernelBackend, launch: Runner, raise_fault: Callable[[Callable[[int], np.ndarray]], None] | None
) -> Runner:
    """Gives kernels the arguments of `Faults`. With `raise_fault`, it waits for them, and calls it after a fault."""
    if raise_fault is None:
        return lambda pointers, workspace, inputs, results: launch(pointers + _NO_FAULT_WORDS, workspace)

    def launch_and_check(pointers: tuple[int, ...], workspace: Workspace, inputs: Sequence[Array], _: object) -> None:
        if backend.is_capturing():
            raise RuntimeError('mode="raise" waits for the stream, so it cannot be captured; use another mode')
        try:
            words = backend.idle_fault_words.pop()
        except IndexError:
            words = backend.new_fault_words()
        token = next(_tokens)
        try:
            launch((*pointers, words.device_pointer, words.host_pointer, token), workspace)
        finally:
            backend.wait()
        failed = int(words.host_word[0]) == token
        backend.idle_fault_words.append(words)
        if failed:
            raise_fault(lambda i: backend.to_numpy(inputs[i]))
            raise IndexError("an index was out of bounds, and has since been changed by other work")

    return launch_and_check
