"""The workbench's exceptions."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """The request cannot be carried out as given. The command line prints the message and exits with status 2."""


class Unsupported(Exception):
    """Raised by an implementation that does not handle a case. Its row is `unsupported`, which is no failure."""


class WorkloadError(Exception):
    """A mistake in a user's workload, for which no kernel is to blame."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "out of memory" in str(error).lower()


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among the known ones, pointing to the nearest."""
    names = list(known)
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    if "," in name:
        advice = "to give several, repeat the flag, or write a list in a file"
    return UsageError(f"unknown {what} {name!r}; {advice}")
