"""Streams, threads and graphs. Without a GPU, test_pretend_gpu.py runs these on a stand-in for CuPy."""

import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from devices import needs_gpu

import warpfold as wf

cupy = pytest.importorskip("cupy")
pytestmark = needs_gpu

RNG = np.random.default_rng(0)
X = RNG.integers(0, 100, (20_000, 16))
INDEX = RNG.integers(0, 9000, len(X))


def scratch_users(x, index, table, outs):
    """A split with counters, a split with a second launch, and a scatter through a store."""
    wf.sum(x, out=outs[0])
    wf.sum(x, 0, out=outs[1])
    wf.scatter(table, index, x[:, 0], 0, mode="drop")


def arrays(factor):
    given = (X * factor, INDEX, np.zeros(9000, "i8"))
    return (*map(cupy.asarray, given), [cupy.zeros((), "i8"), cupy.zeros(16, "i8")])


def check(factor, x, index, table, outs):
    wanted = np.zeros(9000, "i8")
    wanted[INDEX] = X[:, 0] * factor
    assert outs[0].get() == X.sum() * factor
    np.testing.assert_array_equal(outs[1].get(), X.sum(0) * factor)
    np.testing.assert_array_equal(table.get(), wanted)


@pytest.mark.parametrize("one_stream", [True, False])
def test_threads_at_once(one_stream):
    shared = cupy.cuda.Stream(non_blocking=True)

    def work(factor):
        with shared if one_stream else cupy.cuda.Stream(non_blocking=True):
            for _ in range(8):
                own = arrays(factor)
                scratch_users(*own)
                check(factor, *own)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [1, 2, 3]))


def test_a_graph_replays_after_other_allocations():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        own = arrays(1)
        scratch_users(*own)
        stream.begin_capture()
        scratch_users(*own)
        graph = stream.end_capture()
        # These would be handed the graph's scratch, had it gone back to the pool.
        bystanders = [cupy.asarray(np.full(size, 7, "u1")) for size in (8, 512, 4096, 36_000, 1 << 18) * 8]
        for factor in (2, 3):
            own[0].set(X * factor)
            graph.launch(stream)
            check(factor, *own)
        assert all((array.get() == 7).all() for array in bystanders)


@pytest.mark.parametrize("k", [3, 5000])
def test_a_graph_replays_topk(k):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.asarray(X.ravel()[:40_000]), (cupy.zeros(k, "i8"), cupy.zeros(k, "i8"))
        wf.topk(x, k, out=out)
        stream.begin_capture()
        wf.topk(x, k, out=out)
        graph = stream.end_capture()
        for other in (-X.ravel()[:40_000], X.ravel()[-40_000:]):
            x.set(other)
            graph.launch(stream)
            np.testing.assert_array_equal(out[1].get(), np.argsort(-other, kind="stable")[:k])


def test_a_graph_replays_with_indices_that_are_sorted_or_not():
    rng, x = np.random.default_rng(0), np.arange(9000, dtype="f4")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        table, index, given = cupy.zeros(3000, "f4"), cupy.zeros(9000, "i8"), cupy.asarray(x)
        plan = wf.plan_of(wf.index_add, table, index, given, mode="drop").pinned("bucketed-a2")
        plan.run(table, index, given)
        stream.begin_capture()
        plan.run(table, index, given)
        graph = stream.end_capture()
        ordered = np.sort(rng.integers(0, 3000, 9000))
        nearly = np.where(np.arange(9000) == 4000, 0, ordered)
        for other in (ordered, nearly, ordered, rng.permutation(ordered), ordered):
            index.set(other)
            table.set(np.zeros(3000, "f4"))
            graph.launch(stream)
            np.testing.assert_array_equal(table.get(), np.bincount(other, x, 3000))


def test_a_graph_keeps_its_table_of_arrays():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        own, out = [cupy.asarray(X[:rows]) for rows in range(1, 300, 7)], cupy.zeros(43, "i8")
        wf.reduce_many(own, "sum", out=out)
        stream.begin_capture()
        wf.reduce_many(own[::-1], "sum", out=out)
        graph = stream.end_capture()
        for factor in (2, 3):
            wf.reduce_many(own, "sum")  # its table would take the place of the graph's, had that been freed
            own[0].set(X[:1] * factor)
            graph.launch(stream)
            assert out.get().tolist() == [array.get().sum() for array in own[::-1]]


def test_a_stream_that_was_chosen_by_use_stays_current():
    before, stream = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True).use()
    try:
        x = cupy.asarray(X)
        for call in (lambda: wf.reduce_many([x], "sum", combine=True), lambda: wf.sum(x)):
            total = call()
            assert cupy.cuda.get_current_stream() is stream
            assert total.get() == X.sum()
    finally:
        before.use()


def test_fp8_results_although_cupy_cannot_allocate_them():
    x = np.array([[1, -448], [3, -2]], "float8_e4m3fn")
    given = cupy.asarray(x.view("u1")).view(x.dtype)
    assert wf.max(given, 0).get().tolist() == [3, -2]
    assert wf.index_put(given, [0], [0.5]).get().tolist() == [[0.5, -448], [3, -2]]


def test_a_graphs_scratch_lives_as_long_as_the_graph():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        own = arrays(1)
        scratch_users(*own)
        check(1, *own)
        used = cupy.get_default_memory_pool().used_bytes
        before, graphs = used(), []
        for _ in range(3):
            stream.begin_capture()
            scratch_users(*own)
            graphs.append(stream.end_capture())
        assert used() > before
        graphs.clear()
        deadline = time.monotonic() + 30  # the driver releases a graph's objects in its own time
        while used() > before and time.monotonic() < deadline:
            time.sleep(0.01)
        assert used() <= before


def test_a_stream_with_pending_work_keeps_its_handle():
    """Or a new stream would get the handle, and with it counters and scratch that are still in use."""
    x, handles = cupy.asarray(X), set()
    for _ in range(5):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            wf.sum(x)
        handles.add(stream.ptr)
        del stream
    assert len(handles) == 5


def test_idle_streams_are_let_go():
    x, streams = cupy.asarray(X[:2000]), weakref.WeakValueDictionary()
    plan = wf.ReducePlan("sum", x.shape, x.dtype, variant="parallel-s2")
    for number in range(150):
        with cupy.cuda.Stream(non_blocking=True) as streams[number]:
            assert plan.run(x).get() == X[:2000].sum()
    assert len(streams) <= 70


def test_threads_do_not_share_counters_on_the_default_stream():
    """With CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1, it is another stream in each."""
    from warpfold.backends.cuda import BACKENDS

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(BACKENDS[0].counters, 1).result() is not BACKENDS[0].counters(1)


def test_a_write_reaches_an_interface_array_on_another_gpu():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        table = cupy.zeros(3, "f4")
        handed = Handed(table, cupy.cuda.Stream(), "interface")
    wf.index_put(handed, [1], 5.0)
    assert table.get().tolist() == [0, 5, 0]


def test_a_read_only_dlpack_array_is_not_written():
    frozen = SimpleNamespace(
        __dlpack_device__=lambda: (2, 0),
        __dlpack__=lambda stream, **options: np.broadcast_to(X, X.shape).__dlpack__(**options),
    )
    with pytest.raises(ValueError, match="out is read-only"):
        wf.index_put(frozen, [1], 5)


def test_raising_cannot_be_captured():
    x, index = cupy.asarray(X), cupy.asarray(INDEX)
    wf.index_select(x, index)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="cannot be captured"):
            wf.index_select(x, index)
        stream.end_capture()


def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="index is on cpu, but x is on cuda:0"):
        wf.index_select(cupy.asarray(X), INDEX)
    with pytest.raises(ValueError, match="out is on cuda:0, but x is on cpu"):
        wf.sum(X, out=cupy.zeros((), "i8"))


class Handed:
    """An array as another library would hand it over, by one protocol, from the stream that fills it."""

    def __init__(self, array, stream, protocol):
        self.array, self.stream = array, stream
        if protocol == "interface":
            self.__cuda_array_interface__ = {**array.__cuda_array_interface__, "stream": stream.ptr}
        else:
            self.__dlpack__, self.__dlpack_device__ = self.export, array.__dlpack_device__

    def export(self, **options):
        with self.stream:
            return self.array.__dlpack__(**options)


@pytest.mark.parametrize("protocol", ["interface", "dlpack"])
def test_a_producers_stream_is_honoured(protocol):
    x = cupy.zeros(100_000, "f4")
    wf.sum(x).get()
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { for (long long t = clock64(); clock64() - t < 2e8;); }', "spin"
    )
    with cupy.cuda.Stream(non_blocking=True) as producer:
        x.fill(0)
        spin((1,), (1,), ())
        x.fill(2)
    with cupy.cuda.Stream(non_blocking=True):
        assert wf.sum(Handed(x, producer, protocol)).get() == 200_000
