import sys

from warpfold_bench.impls.user import load_function


def test_two_versions_of_a_kernel_each_get_their_own_helper(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for version in ("base", "new"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "kernel_helper.py").write_text(f"VERSION = {version!r}")
        (tmp_path / version / "kernel.py").write_text("import kernel_helper\ndef run(): return kernel_helper.VERSION")
    kernels = [load_function(f"{tmp_path / version / 'kernel.py'}:run") for version in ("base", "new")]
    assert [run() for run in kernels] == ["base", "new"]
