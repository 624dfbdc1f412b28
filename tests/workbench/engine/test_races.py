"""Races that the emulator's own order of threads would hide, and the idioms that look like them but are safe."""

import numpy as np
import pytest
from test_raw_kernel import kernel

from warpfold.emulator import EmulatorFault, checking

pytestmark = pytest.mark.usefixtures("needs_machine_code")
NAMES = "const int t = threadIdx.x, b = blockIdx.x; extern __shared__ int s[];\n"
COPY = """asm volatile("cp.async.ca.shared.global [%%0], [%%1], 4; cp.async.commit_group;"
    :: "r"(unsigned(__cvta_generic_to_shared(s + %s))), "l"(in + t) : "memory");""".replace("\n", "")
WAIT = """asm volatile("cp.async.wait_group %d;" ::: "memory");"""
LAST_BLOCK = """x[1 + 64 * b + t] = 1; %s
    __syncthreads();
    if (t == 0) { %s s[0] = atomicAdd(x, 1); }
    __syncthreads();
    if (s[0] == 2) x[1 + t] += x[65 + t] + x[129 + t];"""


def run(body, parameters="int* x, const int* in", aliased=False):
    x = np.zeros(256, "i4")
    kernel(parameters, NAMES + body)((3,), (64,), (x, x if aliased else np.arange(1, 65, dtype="i4")), 512)
    return x


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "if (t == 0) x[2] += in[b];",
            "k.cu:3, thread 0 of block 1: race in global memory: it reads byte 8 of an array of 1024, "
            "with no fence and atomic since thread 0 of block 0 wrote it at k.cu:3",
        ),
        ("x[64 * b + in[t] / 2] = t + 1;", "global memory: it writes .* no barrier since thread 1 wrote"),
        (
            "if (!b && !t) *x = 0;\n__syncthreads(); atomicAdd(x, 1);",
            "k.cu:4, .* updates .* block 0 wrote it at k.cu:3",
        ),
        ("if (b < 2) atomicAdd(x, 1); else if (!t) *x = 0;", "it writes .* of block 1 updated it"),
        ("x[64 * b + t] = x[64 * b + t + 64] + 1;", "block 1: .* it writes .* of block 0 read it"),
        ("x[64 * b + t] = 1;\nif (t >= 32) x[64 * b + t] += x[64 * b + t - 32];", "reads .* no barrier since thread 0"),
        (LAST_BLOCK % ("", ""), "block 2: .* it reads .* no fence and atomic"),
        (LAST_BLOCK % ("__threadfence_block();", ""), "block 2: .* it reads .* no fence and atomic"),
        ("x[64 * b + t] = 1; __threadfence(); if (b) x[64 * b + t] += x[t];", "block 1: .* no fence and atomic"),
        (COPY % "t" + "__syncthreads();\nx[64 * b + t] = s[t];", "k.cu:4, .* no wait since thread 0 began a copy"),
        (COPY % "t" + "__syncthreads();" + WAIT % 0 + "x[64 * b + t] = s[63 - t];", "race in shared memory"),
        (COPY % "t" + COPY % "64 + t" + WAIT % 1 + "x[64 * b + t] = s[64 + t];", "no wait since"),
    ],
)
def test_a_race_is_reported(body, message):
    with pytest.raises(EmulatorFault, match=message):
        run(body)
    with checking(races=False):
        run(body)


@pytest.mark.parametrize(
    ("body", "total"),
    [
        ("*x = 7;", 7),
        ("*(volatile int*)x = 64 * b + t;", 191),
        ("((char*)x)[64 * b + t] = t % 4 == 0;", 48),
        ("x[64 * b + t] = t; __syncthreads(); atomicAdd(x + 200, x[64 * b + 63 - t]);", 6 * 2016),
        ("int v = x[64 * b + (t ^ 1)]; x[64 * b + t] = __shfl_xor_sync(~0u, v, 1) + 1;", 192),
        ("if (t > *x) atomicMax(x, t);", 63),
        ("int old = *x, seen; do old = atomicCAS(x, seen = old, old + 1); while (old != seen);", 192),
        ("while (atomicCAS(x, 0, 1)) {} __threadfence(); ++x[1]; __threadfence(); atomicExch(x, 0);", 192),
        (LAST_BLOCK % ("__threadfence();", ""), 3 + 5 * 64),
        (LAST_BLOCK % ("", "__threadfence();"), 3 + 5 * 64),
        (COPY % "t" + WAIT % 0 + "__syncthreads(); x[64 * b + t] = s[63 - t];", 3 * 2080),
        (COPY % "t" + COPY % "64 + t" + WAIT % 1 + "x[64 * b + t] = s[t];", 3 * 2080),
    ],
)
def test_a_safe_idiom_is_not(body, total):
    assert run(body).sum() == total


def test_the_read_only_cache_does_not_see_a_launchs_own_writes():
    parameters = "int* __restrict__ x, const int* __restrict__ in"
    assert run("x[64 * b + t] = in[64 * b + t] + 1;", parameters, aliased=True).sum() == 192
    with pytest.raises(EmulatorFault, match=r"through the read-only cache, though thread \d+ wrote it"):
        run("x[t] = 1; __syncthreads(); x[64 + t] = __ldg(in + 63 - t);", aliased=True)


def test_races_are_still_found_after_the_history_has_been_dropped():
    """It is dropped every 8 MiB."""
    launch = kernel("int4* x", "x[min(blockIdx.x, 1500) * 1024 + threadIdx.x] = make_int4(blockIdx.x, 0, 0, 0);")
    with pytest.raises(EmulatorFault, match=r"of block 1501: .* of block 1500 wrote it"):
        launch((1502,), (1024,), (np.zeros(1501 * 4096, "i4"),))


def test_the_last_block_may_reset_its_counter():
    """Its own atomic leaves the second byte as an earlier block's did."""
    x = np.zeros(2, "u4")
    kernel("unsigned* x", "if (atomicAdd(x, 1) == gridDim.x - 1) x[0] = 0, x[1] = 1;")((300,), (1,), (x,))
    assert x.tolist() == [0, 1]
