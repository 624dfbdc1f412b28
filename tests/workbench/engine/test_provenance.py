import shutil
import subprocess
from pathlib import Path

import warpfold
import warpfold_bench
from warpfold_bench.store import read_header
from warpfold_bench.store.provenance import kernel_digest, tree_digest, warpfold_commit

ROOT = Path(__file__).parents[3]
STAMP = Path("workbench/warpfold_bench/store/commit.txt")
COMMIT = "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm base"


def shell(command, folder="."):
    return subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def test_the_digest_follows_cuda_and_planners_and_leads_to_their_commit():
    library = shutil.copytree(Path(warpfold.__file__).parent, Path("warpfold"), ignore=shutil.ignore_patterns("*.pyc"))
    assert shell(f"{COMMIT} && git log -t -s --format=%s --find-object={kernel_digest()}") == "base"
    digests = {tree_digest(library)}
    for pattern in ("*.cuh", "planner.py"):
        next(library.rglob(pattern)).write_text("changed")
        digests.add(tree_digest(library))
    assert len(digests) == 3


def test_the_commit_is_known_in_a_checkout_an_archive_and_a_copy_that_is_told(monkeypatch):
    stamp = "checkout" / STAMP
    stamp.parent.mkdir(parents=True)
    stamp.write_text("$Format:%h$\n")
    shutil.copy(ROOT / ".gitattributes", "checkout")
    commit = shell(f"{COMMIT} && git rev-parse --short HEAD", "checkout")
    shell("git archive --prefix=archive/ HEAD | tar x && mkdir copy && cp -r workbench copy", "checkout")
    monkeypatch.delenv("WARPFOLD_COMMIT", raising=False)
    places = ("checkout", "checkout/archive", "checkout/copy")
    assert [warpfold_commit(place / STAMP) for place in places] == [commit, commit, None]
    monkeypatch.setenv("WARPFOLD_COMMIT", "abc1234")
    assert [warpfold_commit(place / STAMP) for place in places] == [commit, commit, "abc1234"]


def test_a_run_records_both_commits_and_the_kernels():
    Path("mine.py").touch()
    commit = shell(f"{COMMIT} && git rev-parse --short HEAD")
    rows = warpfold_bench.sweep(shape="4x4", impl="warpfold", device="cpu", cache="warm", max_time=0.01)
    header = read_header(Path(rows["run"][0]))
    assert (header.commit, header.warpfold_commit) == (commit, warpfold_commit())
    assert header.versions["kernels"] == kernel_digest()
