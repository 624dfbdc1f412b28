"""CUDA that users write in Python files."""

import linecache
import os
import re
import sys
import weakref
import zlib
from typing import Any, TypeAlias

Origin: TypeAlias = tuple[str, int]
_declarations: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def check_name(name: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"name must be ASCII letters, digits and underscores, not {name!r}")


def origin_of_declaration() -> Origin:
    """Called from a dataclass's `__post_init__`: the file and line that are making the instance."""
    caller = sys._getframe(3)
    return caller.f_code.co_filename, caller.f_lineno


def new_token(declared: Any) -> str:
    """Text that stands for an Instruction or a Map in a traced program: what it is, and then which one."""
    source = declared.source if isinstance(declared.source, str) else ""
    token = f"{declared.name}:{zlib.crc32(source.encode()):08x}:{os.urandom(8).hex()}"
    _declarations[token] = declared
    return token


def declaration(token: str) -> Any:
    """What a token stands for. One from another process finds this one's declaration of the same name and source."""
    label = token.rpartition(":")[0] + ":"
    found = [_declarations[token]] if token in _declarations else []
    found = found or [one for own, one in list(_declarations.items()) if own.startswith(label)]
    if len(found) != 1:
        raise LookupError(
            f"this program uses an Instruction or Map named {token.partition(':')[0]}, so exactly one of that name "
            f"and source must be declared, not {len(found)}"
        )
    return found[0]


def located(source: str, origin: Origin, name: str) -> str:
    """The source, marked so that a compile error names the line of the Python file in which it stands."""
    file, call_line = origin
    # Included files are marked as they are expanded. Our own paths would tie the kernel cache to one installation.
    if "#include" in source or file.startswith(__file__.removesuffix("user_source.py")):
        return source
    text = "".join(linecache.getlines(file))
    lines = [text.count("\n", 0, match.start()) + 1 for match in re.finditer(re.escape(source), text)]
    line = min(lines, key=lambda line: abs(line - call_line), default=None)
    label = file.replace("\\", "/").replace('"', "'") if line else f"{name} source"
    return f'#line {line or 1} "{label}"\n{source}\n#line 1 "generated"'
