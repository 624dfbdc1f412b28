"""`capture`, which needs PyTorch only when it is called, so that `help` and `import *` work without it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from warpfold_bench.errors import UsageError
from warpfold_bench.oplog.reading import LOG_SUFFIXES

if TYPE_CHECKING:
    from warpfold_bench.oplog.recording import Recorder


@contextlib.contextmanager
def capture(path: str | os.PathLike[str]) -> Iterator["Recorder"]:
    """Writes the calls that this thread makes within it, and their gradients' calls, as an operator log.

    After an error, or if there were no such calls, any earlier file is left as it was.
    """
    from warpfold_bench.oplog.recording import Recorder

    place = Path(path).expanduser().absolute()  # the code within may change the directory
    if place.suffix.lower() not in LOG_SUFFIXES or place.is_dir():
        raise UsageError(f"{path} cannot be a log: name a file that ends in {' or '.join(LOG_SUFFIXES)}")
    place.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(place.parent, os.W_OK):
        raise UsageError(f"{path} cannot be written: no permission")
    recorder = Recorder()
    try:
        with recorder.recording():
            yield recorder
    except KeyboardInterrupt:  # the usual way to end a training loop
        recorder.save(place)
        raise
    recorder.save(place)
