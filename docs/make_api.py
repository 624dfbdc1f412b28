"""Writes api.md from the public names' signatures and docstrings. It needs PyTorch, for warpfold.nn."""

import importlib
import inspect
from enum import Enum
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
MODULES = ("warpfold", "warpfold.nn", "warpfold_bench")
INTRODUCTION = """# API reference

Every public name, with the first paragraph of its docstring. The other pages have the rules and the examples.
`python docs/make_api.py` writes this page.
"""
DROP_IN = "[A drop-in](pytorch.md#drop-ins)"
CONSTANTS = {
    "ARCHITECTURES": "The GPUs that a plan can be made for without one, by name.",
    "OP_NAMES": "The names that `reduce` takes.",
    "IndexingPrimsDescriptor": "The type of an `IndexingPlan`'s descriptor.",
}


def signature(thing):
    if not callable(thing) or (isinstance(thing, type) and issubclass(thing, Enum | Exception)):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    # A default that is a function prints with its address.
    plain = [
        one.replace(annotation=one.empty, default=... if inspect.isfunction(one.default) else one.default)
        for one in parameters
    ]
    text = str(inspect.Signature(plain)).replace("=Ellipsis", "=...")
    return text if len(text) < 200 else "(...)"


def summary(thing):
    is_documented = inspect.isfunction(thing) or inspect.ismodule(thing) or isinstance(thing, type)
    paragraph = inspect.cleandoc(thing.__doc__ or "").partition("\n\n")[0] if is_documented else ""
    return " ".join(paragraph.split()).replace("|", "\\|")


def page():
    lines = [INTRODUCTION]
    for module in map(importlib.import_module, MODULES):
        lines += [f"## {module.__name__}\n", "| Name | Is |", "|---|---|"]
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            thing = getattr(module, name)
            text = DROP_IN if module.__name__ == "warpfold.nn" else CONSTANTS.get(name) or summary(thing)
            lines.append(f"| `{name}{signature(thing)}` | {text} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
