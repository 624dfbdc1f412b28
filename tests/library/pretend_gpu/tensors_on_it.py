"""The PyTorch backend on the stand-in, with CPU tensors that claim to be on the GPU."""

import cupy
import pytest

import warpfold as wf

torch = pytest.importorskip("torch")


class OnGpu(torch.Tensor):
    is_cuda = True

    def get_device(self):
        return 0


@pytest.mark.parametrize("pytorchs_device", [0, 1])
def test_work_goes_on_pytorchs_stream(monkeypatch, pytorchs_device):
    from warpfold.backends import tensors

    stream = cupy.cuda.Stream()
    stream.put = lambda work: (launches.append(work), work())  # CPU tensors do not wait for any queue
    launches = []
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda ordinal: stream.ptr, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: pytorchs_device, raising=False)
    guards = torch._C._dynamo.guards
    monkeypatch.setattr(guards, "_empty_strided_cuda", None if pytorchs_device else guards._empty_strided_cpu)
    tensors.gpu_backend.cache_clear()
    backend = tensors.gpu_backend(0)
    backend.device = torch.device("cpu")
    backend.temporary = lambda *what: backend.allocator(*what)().as_subclass(OnGpu)

    x = torch.arange(200_000).reshape(-1, 4).to(torch.bfloat16).T[1:]
    torch.testing.assert_close(wf.max(x.as_subclass(OnGpu), 1), x.amax(1))
    torch.testing.assert_close(wf.max(x.as_subclass(OnGpu)), x.max())
    assert not isinstance(backend.counters(1), torch.Tensor)  # it could lie in the pool of a graph that is warming up
    assert wf.reduce_many([row.as_subclass(OnGpu) for row in x], "max").tolist() == x.amax(1).tolist()
    z = torch.tensor([1 + 2j, 3j], dtype=torch.complex128)
    assert wf.vecdot(z.as_subclass(OnGpu), 2j).item() == 10 + 2j
    table, index = torch.arange(4.0).as_subclass(OnGpu), torch.tensor([3, 2, 1, 0]).as_subclass(OnGpu)
    version = table._version
    assert wf.index_add(table, index, table, mode="drop").tolist() == [3, 3, 3, 3]
    assert table._version > version
    with pytest.raises(IndexError, match="index 4"):
        wf.index_select(table, index + 1)
    assert wf.index_put(table, (0,), 7.0, mode="drop").tolist() == [7, 3, 3, 3]
    assert wf.index_select(table, [1, 0]).tolist() == [3, 7]
    assert len(launches) >= 4 and not cupy.NULL_STREAM.queue
