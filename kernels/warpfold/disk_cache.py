"""Compiled kernels on disk, named by a hash of all that went into them."""

import os
from collections.abc import Callable
from pathlib import Path


class CompileError(RuntimeError):
    """A kernel did not compile. The message is the compiler's."""


def cache_folder() -> Path:
    user_caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("WARPFOLD_CACHE_DIR") or Path(user_caches, "warpfold")).absolute()


def cached_file(key: str, suffix: str, build: Callable[[Path], None]) -> Path:
    """The file for `key`. If it is missing, `build` writes it, and any side files, at the path that it is given."""
    import hashlib  # not at the top, to keep `import warpfold` quick
    import tempfile

    path = cache_folder() / (hashlib.sha256(key.encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            drafts = tempfile.TemporaryDirectory(dir=path.parent)
        except OSError as error:
            raise OSError(
                f"cannot write kernels to {path.parent} ({error.strerror}); set WARPFOLD_CACHE_DIR"
            ) from error
        with drafts as folder:
            draft = Path(folder, path.name)
            build(draft)
            # Renamed into place, the main file last, so that another process sees all or nothing.
            for file in sorted(Path(folder).iterdir(), key=lambda file: file == draft):
                file.replace(path.with_name(file.name))
    return path
