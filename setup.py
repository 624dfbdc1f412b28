"""Writes the commit into a wheel, for its runs to record. All else is in pyproject.toml."""

import runpy
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class StampedBuild(build_py):
    def run(self) -> None:
        super().run()
        commit = runpy.run_path("workbench/warpfold_bench/store/provenance.py")["warpfold_commit"]()
        if commit and not self.editable_mode:
            Path(self.build_lib, "warpfold_bench/store/commit.txt").write_text(commit, encoding="utf-8")


setup(cmdclass={"build_py": StampedBuild})
