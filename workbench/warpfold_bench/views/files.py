"""Writing a view's files, so that a failure leaves the earlier ones standing."""

import contextlib
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path


def write_files(contents: Mapping[Path, bytes]) -> None:
    """All are written beside their places first, and only then moved in."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            try:
                if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
                    path.write_bytes(content)
                    continue
                place = path.resolve()  # a link keeps pointing at the file
                place.parent.mkdir(parents=True, exist_ok=True)
                draft = drafts[place] = place.with_name(f".warpfold-{uuid.uuid4().hex}")
                with draft.open("xb") as file:
                    if place.exists():
                        shutil.copymode(place, draft)
                    file.write(content)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
        for place, draft in drafts.items():
            draft.replace(place)
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
