"""Prints, as requirements for pip, the oldest versions that pyproject.toml allows for warpfold and the named extras."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [requirement for extra in sys.argv[1:] for requirement in project["optional-dependencies"][extra]]
for requirement in project["dependencies"] + extras:
    if floor := re.match(r"([\w.-]+)(?:\[.*])?>=([\d.]+)", requirement):
        print(*floor.groups(), sep="==")
