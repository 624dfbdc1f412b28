"""What only a real GPU can show."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from devices import needs_gpu

import warpfold as wf

cupy = pytest.importorskip("cupy")
pytestmark = needs_gpu


@pytest.fixture
def room():
    def need(gibibytes):
        cupy.get_default_memory_pool().free_all_blocks()
        if cupy.cuda.Device().mem_info[0] < gibibytes << 30:
            pytest.skip(f"needs {gibibytes} GiB")

    yield need
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.xdist_group("memory")
def test_sums_past_32_bit_offsets(room):
    room(22)
    x = cupy.ones((50_000, 100_000), "f4")
    assert (wf.sum(x, 1).get() == 100_000).all() and (wf.sum(x, 0).get() == 50_000).all()
    assert wf.sum(x[:3000]).get() == 3e8


@pytest.mark.xdist_group("memory")
def test_a_position_past_31_bits(room):
    room(34)
    assert wf.argmax(cupy.arange(2**32, dtype="i8")).get() == 2**32 - 1


@pytest.mark.xdist_group("memory")
def test_rows_past_32_bit_offsets(room):
    room(10)
    table, index = cupy.zeros((262_144, 8960), "f4"), cupy.array([239_674, 239_674])
    wf.index_add(table, index, cupy.arange(8960, dtype="f4"))
    np.testing.assert_array_equal(table[239_674].get(), 2 * np.arange(8960))
    np.testing.assert_array_equal(wf.index_select(table, index).get()[1], 2 * np.arange(8960))


def test_tensors_use_pytorchs_stream_allocator_and_graphs():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    x = torch.zeros(1 << 22, device="cuda")
    wf.sum(x).item()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert wf.sum(x.fill_(2)).item() == 1 << 23
    pooled = cupy.get_default_memory_pool().used_bytes()  # with each stream's counters
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = wf.sum(x)
    x.fill_(1)
    graph.replay()
    assert total.item() == 1 << 22
    assert cupy.get_default_memory_pool().used_bytes() <= pooled
    compiled = torch.compile(lambda x: wf.sum(x) + 1, mode="reduce-overhead", fullgraph=True)
    assert [compiled(x).item() for _ in range(4)] == [(1 << 22) + 1] * 4


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizer_finds_nothing(tool):
    tests = [Path(__file__).with_name(name) for name in ("test_reduce_layouts.py", "test_index_strategies.py")]
    inner = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-k", "forced or stopping", *tests]
    result = subprocess.run(
        ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", *inner], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-4000:]
