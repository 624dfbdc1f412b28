"""The registry of families. A family is a module here with `OPS`, a list of `op.Op`.

A family is imported when an op is first looked up, so that `--help` waits for no NumPy. `lookup` is the typed way in.
"""

import importlib
from functools import cache
from types import ModuleType
from typing import Any

FAMILIES = (
    "reductions",
    "indexing",
    "topk",
    "normalise",
    "masked",
    "many",
    "segments",
)
DEFAULT_OP = "sum"


@cache
def all_ops() -> dict[str, Any]:
    """The built-in ops by name."""
    ops: dict[str, Any] = {}
    for op in (op for family in _families() for op in family.OPS):
        if ops.setdefault(op.name, op) is not op:
            raise ValueError(f"two ops are named {op.name}")
    return ops


def op_aliases() -> dict[str, str]:
    """From each family's `ALIASES`, if it has any."""
    return {alias: name for family in _families() for alias, name in getattr(family, "ALIASES", {}).items()}


@cache
def op_named(name: str) -> Any:
    """A built-in op, or else the one that a family's `op_named` makes of the name, as of `mean+var`."""
    made = (family.op_named(name) for family in _families()[::-1] if hasattr(family, "op_named"))
    return all_ops().get(name) or next(filter(None, made))


def _families() -> list[ModuleType]:
    return [importlib.import_module(f"{__name__}.{family}") for family in FAMILIES]
