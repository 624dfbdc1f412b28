import sys
from pathlib import Path

import pytest

from warpfold_bench import make_sweep
from warpfold_bench.impls.user import load_function

FILES = {
    "kernels/k.py": "import helper, numpy\nSOURCE = 'sum.cu'\ndef f(x, axis):\n    from parts import late",
    "kernels/helper.py": "import elsewhere",
    "kernels/sum.cu": "",
    "kernels/parts/__init__.py": "",
    "kernels/parts/late.py": "from .deep import *",
    "kernels/parts/deep.py": "",
    "on_the_path/elsewhere.py": "",
    "kernels/unused.py": "",
}


@pytest.mark.parametrize("edited", FILES)
def test_an_edit_to_anything_that_a_kernel_imports_makes_another_sweep(edited, monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path("on_the_path").resolve())
    before = make_sweep(shape=3, impl="kernels/k.py:f").digest([], "wall")
    Path(edited).write_text(FILES[edited] + "\n\n")
    assert (make_sweep(shape=3, impl="kernels/k.py:f").digest([], "wall") == before) == ("unused" in edited)


def test_two_versions_of_a_kernel_each_get_their_own_helper(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for version in ("base", "new"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "kernel_helper.py").write_text(f"VERSION = {version!r}")
        (tmp_path / version / "kernel.py").write_text("import kernel_helper\ndef run(): return kernel_helper.VERSION")
    kernels = [load_function(f"{tmp_path / version / 'kernel.py'}:run") for version in ("base", "new")]
    assert [run() for run in kernels] == ["base", "new"]
