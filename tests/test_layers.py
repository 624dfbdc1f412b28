"""The imports that the architecture allows. Imports inside functions count too."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import warpfold as wf

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts).removesuffix(".__init__"): path
    for top in ("kernels", "workbench")
    for path in (ROOT / top).rglob("*.py")
}
PUBLIC_MODULES = ("warpfold.emulator", "warpfold.nn", "warpfold.nvrtc", "warpfold.testing")
# What may name a family: the registries, and what serves users one family's ops.
ABOVE_FAMILIES = ("warpfold.families", "warpfold.introspect", "warpfold.testing", "warpfold.gradients", "warpfold.nn")


def imported_names(path):
    nodes = [ast.parse(path.read_text(encoding="utf-8"))]
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes += ast.iter_child_nodes(node)


NAMES = {module: set(imported_names(path)) for module, path in FILES.items()}
IMPORTS = {
    module: {name if name in FILES else name.rpartition(".")[0] for name in names} & FILES.keys() - {module}
    for module, names in NAMES.items()
}


def within(module, *packages):
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def edges(source, target):
    return [(a, b) for a, imports in IMPORTS.items() for b in imports if source(a) and target(b)]


def test_there_is_no_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_the_library_knows_nothing_of_the_workbench():
    assert edges(lambda a: within(a, "warpfold"), lambda b: within(b, "warpfold_bench")) == []


def test_the_librarys_core_knows_no_family():
    def is_core(module):
        return module.startswith("warpfold.") and not within(module, *ABOVE_FAMILIES)

    assert edges(is_core, lambda b: within(b, "warpfold.families")) == []


def test_the_workbench_uses_public_names_only():
    used = {name for module, names in NAMES.items() if within(module, "warpfold_bench") for name in names}
    public = {"warpfold", *(f"warpfold.{name}" for name in wf.__all__)}
    assert [
        name for name in used if within(name, "warpfold") and name not in public and not within(name, *PUBLIC_MODULES)
    ] == []


def test_the_workbench_knows_ops_by_their_interface_alone():
    interface = [f"warpfold_bench.workloads.{name}" for name in ("op", "lookup", "yours")]

    def is_family(module):
        return module.startswith("warpfold_bench.workloads.") and not within(module, *interface)

    assert edges(lambda a: not within(a, "warpfold_bench.workloads"), is_family) == []


def test_every_public_name_is_there_without_the_optional_libraries(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "cupy", "jax", "dask"]))
from warpfold import *
from warpfold_bench import *
try:
    with capture("ops.txt"):
        pass
except UsageError as error:
    print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "PyTorch is not installed" in said
