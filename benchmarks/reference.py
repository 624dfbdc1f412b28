"""The whole GPU pass: the GPU tests, then every preset beside every peer, recorded.

Run it again to go on: what is recorded for this device and these kernels is not repeated.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TEST_FOLDERS = ("library", "workbench")
NOT_SUITES = ("quick",)
SUITES: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, {}) for name in ("reductions", "indexing", "fused")},
    "random": ("random", {"seed": 1}),
    "deterministic": ("indexing", {"deterministic": True}),
}
"""By the name of its runs: a preset, and keys that replace its own. Every other preset follows these, as it is."""

# Derived, not timed. The slowest recorded H100 run, with torch.compile, was followed by the next in 6.4 s a case,
# start-up included. That makes under seven minutes a part.
CASES_A_PART = 64
SETTINGS = {"impl": ["warpfold", "peers"], "max_time": 0.05, "timeout": 60}


def use_this_copy(folder: Path) -> None:
    """Lets this process and its children use the copy as if it were installed."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    for package, source in project["tool"]["setuptools"]["package-dir"].items():
        (folder / package).symlink_to(ROOT / source)
    record = folder / "warpfold.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: warpfold\nVersion: {project['project']['version']}\n", encoding="utf-8")
    plugins = project["project"]["entry-points"]["pytest11"].items()
    (record / "entry_points.txt").write_text("\n".join(["[pytest11]", *map(" = ".join, plugins)]), encoding="utf-8")
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def parts(flags: argparse.Namespace) -> Iterator[tuple[str, Callable[[Path], bool]]]:
    """Each with what runs it, given the device's folder of runs, and says whether it passed."""
    from warpfold_bench import make_sweep
    from warpfold_bench.spec.presets import presets

    for number, folder in enumerate(TEST_FOLDERS, start=1):
        yield f"tests.{number}", partial(run_tests, folder)
    settings = SETTINGS | {"device": flags.device, "timer": "cupti" if flags.device.startswith("cuda") else None}
    suites = SUITES | {name: (name, {}) for name in presets() if name not in (*SUITES, *NOT_SUITES)}
    for name, (preset, keys) in suites.items():
        whole = make_sweep(preset, **keys)
        count = math.ceil(len(whole.cases) / CASES_A_PART)
        for index in range(count):
            cases = whole.cases[index * len(whole.cases) // count : (index + 1) * len(whole.cases) // count]
            more = {"name": name, "seed": whole.settings.seed, "max_bytes": flags.max_bytes}
            yield f"{name}.{index + 1}", partial(run_suite, make_sweep(cases, **more, **settings), flags.workers)


def run_tests(folder: str, runs: Path) -> bool:
    from importlib.util import find_spec

    from warpfold_bench.store.provenance import kernel_digest

    record = runs / f"tests-{folder}-{kernel_digest()}.txt"
    if record.exists():
        return True
    workers = ["-n", "auto", "--maxprocesses", "8", "--dist", "loadgroup"] if find_spec("xdist") else []
    # The workbench's tests time kernels, and so want the GPU to themselves.
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", f"tests/{folder}", *workers * (folder == "library")]
    finished = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, errors="replace")
    print(finished.stdout, end="")
    if finished.returncode == 0:
        runs.mkdir(parents=True, exist_ok=True)
        record.write_text(finished.stdout.splitlines()[-1] + "\n", encoding="utf-8")
    return finished.returncode == 0


def run_suite(sweep: Any, workers: int, runs: Path) -> bool:
    from warpfold_bench.engine.runner import run_sweep
    from warpfold_bench.store import find_runs, read_header, read_run
    from warpfold_bench.store.provenance import KERNELS, kernel_digest
    from warpfold_bench.views.dashboard import make_progress

    def is_this_part(path: Path) -> bool:
        header = read_header(path)
        return header.sweep == sweep.keys and header.versions.get(KERNELS) == kernel_digest()

    path = next(filter(is_this_part, reversed(find_runs(runs))), None)
    if path is None or len(read_run(path)[1]) < read_header(path).planned_rows:
        (path,) = run_sweep(sweep, out=runs.parent, resume=path, workers=workers, progress=make_progress())
    return not any(row.fails_run for row in read_run(path)[1])


def device_sku(device: str) -> str:
    """Asked in another process, so that this one holds nothing on the GPU."""
    from warpfold_bench import UsageError

    ask = "import sys; from warpfold_bench.devices import open_device; print(open_device(sys.argv[1]).info.sku)"
    answer = subprocess.run([sys.executable, "-c", ask, device], capture_output=True, text=True)
    if answer.returncode:
        raise UsageError(answer.stderr.rpartition("UsageError: ")[2].strip())
    return answer.stdout.split()[-1]


def run_pass(flags: argparse.Namespace) -> list[str]:
    """Gives the parts that failed."""
    from warpfold_bench.errors import unknown

    known = dict(parts(flags))
    groups = {word: [name for name in known if word in (name, name.partition(".")[0])] for word in flags.parts}
    for word, names in groups.items():
        if not names:
            raise unknown("part", word, known)
    chosen = [name for names in groups.values() for name in names] or list(known)
    if flags.list:
        print(*chosen, sep="\n")
        return []
    runs, failed = flags.out / device_sku(flags.device), []
    for name in chosen:
        print(f"== {name}", flush=True)
        if not known[name](runs):
            failed.append(name)
    print(f"Recorded in {runs}")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="such as tests, indexing or reductions.2; all if left out")
    parser.add_argument("--list", action="store_true", help="list the parts, and run nothing")
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "reference", help="where the runs land")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or cpu")
    parser.add_argument("--max-bytes", help="shrink the cases, for a trial: 64KB")
    parser.add_argument("--workers", type=int, default=1, help="cases to compile and check at once")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        use_this_copy(Path(folder))
        from warpfold_bench import UsageError

        try:
            failed = run_pass(flags)
        except UsageError as error:
            parser.exit(2, f"Error: {error}\n")
        except KeyboardInterrupt:
            parser.exit(130, "Interrupted. The same command goes on from here.\n")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
