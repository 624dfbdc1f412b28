"""The examples in the README and the library's pages, run as they stand."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from devices import needs_compiler

import warpfold as wf

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("emulate", [False, pytest.param(True, marks=needs_compiler)])
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/tour.md",
        "docs/reductions.md",
        "docs/masks.md",
        "docs/indexing.md",
        "docs/normalising.md",
        "docs/segments.md",
        "docs/topk.md",
        "docs/arrays-and-plans.md",
    ],
)
def test_python_examples(page, emulate):
    for example in blocks(page, "python"):
        with wf.emulating(emulate):
            exec(example, {})


def test_the_pytorch_example():
    pytest.importorskip("torch")
    exec(*blocks("docs/pytorch.md", "python"), {})


@needs_compiler
def test_your_own_reduction(tmp_path):
    (tmp_path / "peaks.py").write_text(*blocks("docs/extending.md", "python"), encoding="utf-8")
    script, sweep = map(shlex.split, blocks("docs/extending.md", "sh")[0].splitlines())
    subprocess.run([sys.executable, *script[1:]], cwd=tmp_path, check=True, env={**os.environ, "WARPFOLD_EMULATE": "1"})
    subprocess.run([sys.executable, "-m", "warpfold_bench", *sweep[1:], "--max-time", "0.01"], cwd=tmp_path, check=True)


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_api_page_is_current():
    pytest.importorskip("torch")
    maker = runpy.run_path(ROOT / "docs" / "make_api.py")
    assert maker["PAGE"].read_text(encoding="utf-8") == maker["page"](), "run python docs/make_api.py"
