"""Which code a run measured."""

import contextlib
import hashlib
import os
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

KERNELS = "kernels"
"""The name of `kernel_digest` among a run's versions."""
COMMIT_STAMP = Path(__file__).with_name("commit.txt")
"""`git archive` and the build of a wheel write their commit here."""
_DIGEST_LENGTH = 12


@cache
def kernel_digest() -> str:
    """Of the installed library, CUDA and planners alike.

    It is the name that git gives to that folder's tree, so `git log -t --find-object` finds its commit, even for a
    run that was made far from git.
    """
    spec = find_spec("warpfold")
    assert spec and spec.origin
    return tree_digest(Path(spec.origin).parent).hex()[:_DIGEST_LENGTH]


def tree_digest(folder: Path) -> bytes:
    entries = []
    for path in sorted(folder.iterdir(), key=lambda path: path.name + "/" * path.is_dir()):
        if path.name.startswith(".") or path.name.endswith(("~", "__pycache__")):
            continue
        if path.is_file():
            source = path.read_bytes().replace(b"\r\n", b"\n")
            entries.append(b"100644 %b\0%b" % (os.fsencode(path.name), _git_name(b"blob", source)))
        elif (tree := tree_digest(path)) != _git_name(b"tree", b""):
            entries.append(b"40000 %b\0%b" % (os.fsencode(path.name), tree))
    return _git_name(b"tree", b"".join(entries))


def _git_name(kind: bytes, content: bytes) -> bytes:
    return hashlib.sha1(b"%b %d\0%b" % (kind, len(content), content), usedforsecurity=False).digest()


def checkout_commit(folder: Path) -> str | None:
    return _git(folder, "describe", "--always", "--dirty", "--exclude=*")


def warpfold_commit(stamp: Path = COMMIT_STAMP) -> str | None:
    """A plain copy of a working tree knows none, unless WARPFOLD_COMMIT tells it."""
    stamped = stamp.read_text(encoding="utf-8").strip()
    if not stamped.startswith("$Format"):
        return stamped
    # A copy may lie inside some other repository.
    is_checkout = _git(stamp.parent, "ls-files", stamp.name)
    return checkout_commit(stamp.parent) if is_checkout else os.environ.get("WARPFOLD_COMMIT")


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()
    return None
