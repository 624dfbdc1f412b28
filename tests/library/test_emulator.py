"""The emulator catches what a GPU would punish, so passing on it means something."""

import multiprocessing
import threading

import numpy as np
import pytest
from devices import needs_compiler

from warpfold import emulator
from warpfold.program import Kernel

pytestmark = needs_compiler


def run(body, out, threads=64, blocks=1, shared_bytes=16):
    headers = '#include "core/memory.cuh"\n#include "core/warp.cuh"'
    kernel = Kernel("k", f'namespace warpfold {{\n{headers}\nextern "C" void k(u32* out, u64) {{ {body} }} }}')
    function = emulator.load(kernel, emulator.compile_kernel(kernel))
    function((blocks, 1), (threads,), (out.ctypes.data, np.void(bytes(8))), shared_bytes, None)
    return out


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("load<4>(out + 1);", "misaligned"),
        ("if (threadIdx.x < 40) __syncthreads();", "part of a block"),
        ("if (threadIdx.x % 2) ballot(true);", "part of a warp"),
        ("__any_sync(0xffff, true);", "whole warp"),
        ("shared_memory<u32>()[4] = 0;", "past the end of shared memory"),
    ],
)
def test_faults_are_reported_and_the_next_launch_works(body, message):
    with pytest.raises(emulator.EmulatorFault, match=message):
        run(body, np.zeros(64, "u4"))
    shuffled = run("out[threadIdx.x] = shuffle_down(threadIdx.x, 1);", np.zeros(64, "u4"))
    assert shuffled[[0, 30, 31, 32]].tolist() == [1, 31, 31, 33]


def test_a_missing_barrier_shows():
    body = "u32* s = shared_memory<u32>(); s[threadIdx.x] = 1; {} out[threadIdx.x] = s[63 - threadIdx.x];"
    assert (run(body.format("__syncthreads();"), np.zeros(64, "u4"), shared_bytes=256) == 1).all()
    assert (run(body.format(""), np.zeros(64, "u4"), shared_bytes=256) != 1).any()


def test_halves_convert_as_numpy_does():
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    each = "u32& word = out[blockIdx.x * blockDim.x + threadIdx.x];"
    widened = run(each + "word = bit_cast<u32>(widen(f16{u16(word)}));", halves.view("u2").astype("u4"), blocks=1024)
    np.testing.assert_array_equal(widened.view("f4"), halves.astype("f4"))
    with np.errstate(all="ignore"):
        ties = ((halves.astype("f8") + np.roll(halves, 1).astype("f8")) / 2).astype("f4")
        ties[0x7C00] = 65520
        narrowed = run(each + "word = convert<f16>(bit_cast<float>(word)).bits;", ties.view("u4").copy(), blocks=1024)
        np.testing.assert_array_equal(narrowed.astype("u2").view("f2"), ties.astype("f2"))


def test_shuffles_votes_and_bit_counts():
    t = np.arange(64)
    lane = t % 32
    expected = {
        "__shfl_sync(~0u, t, 11, 8)": t // 8 * 8 + 3,
        "__shfl_up_sync(~0u, t, 3, 16)": np.where(t % 16 < 3, t, t - 3),
        "__shfl_xor_sync(~0u, t * 0.5, 5) * 2": t ^ 5,
        "__any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t < 40)": np.where(t < 32, 2, 1),
        "__match_any_sync(~0u, t / 4)": 15 << lane // 4 * 4,
        "__syncthreads_count(t % 4 == 0) + __syncthreads_or(t == 63)": 17 + 0 * t,
        "__clz(t)": [32 - i.bit_length() for i in range(64)],
        "rint(rsqrtf((t + 1.f) * (t + 1)) * (t + 1))": 1 + 0 * t,
    }
    body = "".join(f"out[{64 * i} + t] = {text};" for i, text in enumerate(expected))
    got = run("const u32 t = threadIdx.x;" + body, np.zeros((len(expected), 64), "u4"))
    np.testing.assert_array_equal(got, list(expected.values()))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_launch_can_launch():
    def count(out, blocks):
        assert run("__syncthreads(); ::atomicAdd(out, 1u);", out, blocks=blocks)[0] == 64 * blocks

    progress = np.zeros(1, "u4")
    other = threading.Thread(target=count, args=(progress, 50_000))
    other.start()
    while other.is_alive() and not progress[0]:
        other.join(0.001)
    child = multiprocessing.get_context("fork").Process(target=count, args=(np.zeros(1, "u4"), 3))
    child.start()
    child.join(20)
    child.kill()
    other.join()
    assert child.exitcode == 0
