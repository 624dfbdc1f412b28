"""A user's CUDA on the emulator: everyday code gives a GPU's results, and faults are reported with their lines."""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from warpfold import CompileError
from warpfold.emulator import EmulatorFault
from warpfold_bench import RawKernel

pytestmark = pytest.mark.usefixtures("needs_machine_code")


def kernel(parameters, body, before=""):
    return RawKernel(f'{before} extern "C" __global__ void k({parameters}) {{\n{body} }}', "k")


def each_item(inputs, expressions, result_type, c_types, before=""):
    """Row i of the result is expression i of a and b, for each thread t."""
    body = "".join(f"out[{i} * n + t] = {text};\n" for i, text in enumerate(expressions))
    head = "const int t = blockIdx.x * blockDim.x + threadIdx.x; const auto a = x[t], b = y[t];\n"
    out, size = np.zeros((len(expressions), inputs[0].size), result_type), inputs[0].size
    parameters = f"const {c_types[0]}* x, const {c_types[0]}* y, {c_types[1]}* out, long long n"
    kernel(parameters, head + body, before)((size // 64,), (64,), (*inputs, out, size))
    return out


def test_three_dimensions_shared_memory_and_vector_types():
    rng = np.random.default_rng(0)
    body = """
        __shared__ float4 fixed[30]; extern __shared__ int dynamic[];
        const int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        const int at = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * 30;
        fixed[t] = x[at + t]; dynamic[t] = at;
        __syncthreads();
        out[at + t] = make_float2(fixed[29 - t].w * scale + table[t % 3], dynamic[29 - t] + atomicAdd(&calls, 0));
        __syncthreads();"""
    launch = kernel(
        "const float4* x, float2* out, float scale",
        body,
        "__constant__ float table[] = {1, 2, 4}; __device__ int calls = 9;",
    )
    x, out = rng.integers(0, 99, (24, 30, 4)).astype("f4"), np.zeros((24, 30, 2), "f4")
    x.flags.writeable = False
    pickle.loads(pickle.dumps(launch))((2, 3, 4), (5, 3, 2), (x, out, np.float32(2)), shared_mem=120)
    np.testing.assert_array_equal(out[..., 0], 2 * x[:, ::-1, 3] + np.tile([1, 2, 4], 10))
    np.testing.assert_array_equal(out[:, 0, 1], 30 * np.arange(24) + 9)


@pytest.mark.parametrize(("dtype", "c_type"), [("i4", "int"), ("u4", "unsigned"), ("i8", "long long"), ("i2", "short")])
def test_integers(dtype, c_type):
    rng = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    a, b = rng.integers(limits.min // 2, limits.max, (2, 512), dtype) >> rng.integers(0, limits.bits, (2, 512)).astype(
        dtype
    )
    b[b == 0] = 7
    remainder, shift = np.fmod(a, b), b & 15
    expected = {
        "a - b": a - b,
        "b - a * 8": b - a * 8,
        "a * b + a": a * b + a,
        "a / b": (a - remainder) // b,
        "a % b": remainder,
        "a / 7": (a - np.fmod(a, 7)) // 7,
        "a << (b & 15) ^ a >> (b & 15)": a << shift ^ a >> shift,
        "a < b ? a | ~b : a & b": np.where(a < b, a | ~b, a & b),
        "max(a, b) - min(a, b)": np.maximum(a, b) - np.minimum(a, b),
        "__popcll(a & 0x7fff) + __clz(a & 0x7fff)": [
            n.bit_count() + 32 - n.bit_length() for n in (a & 0x7FFF).tolist()
        ],
        "double(a >> 12) * -0.25 + 1e3 > 0": (a >> 12).astype("f8") * -0.25 + 1e3 > 0,
    }
    np.testing.assert_array_equal(each_item((a, b), expected, dtype, (c_type, c_type)), list(expected.values()))


@pytest.mark.parametrize(("dtype", "c_type"), [("f4", "float"), ("f8", "double")])
def test_the_maths_library_at_ordinary_and_special_values(dtype, c_type):
    rng = np.random.default_rng(0)
    limits = np.finfo(dtype)
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, limits.smallest_subnormal * 5, limits.max, 1e6], dtype)
    drawn = (rng.standard_normal((2, 448)) * 2.0 ** rng.integers(-6, 6, (2, 448))).astype(dtype)
    a, b = np.hstack([drawn, [np.repeat(special, 8), np.tile(special, 8)]])
    with np.errstate(all="ignore"):
        exact = {
            "a / b": a / b,
            "sqrt(a)": np.sqrt(a),
            "fmax(a, b)": np.fmax(a, b),
            "floor(a) - rint(b)": np.floor(a) - np.rint(b),
            "fmod(a, b)": np.fmod(a, b),
        }
        x, y = a.astype("f8"), b.astype("f8")
        close = {
            "exp(a)": np.exp(x),
            "log(a)": np.log(x),
            "sin(a)": np.sin(x),
            "tanh(a)": np.tanh(x),
            "pow(a, b)": x**y,
            "rsqrt(a)": 1 / np.sqrt(x),
        }
        got = each_item((a, b), [*exact, *close], dtype, (c_type, c_type))
        np.testing.assert_array_equal(got[: len(exact)], list(exact.values()))
        np.testing.assert_allclose(
            got[len(exact) :], np.array(list(close.values()), dtype), 4 * limits.eps, limits.tiny
        )


@pytest.mark.parametrize(
    ("dtype", "c_type", "header"), [("f2", "__half", "fp16"), (ml_dtypes.bfloat16, "__nv_bfloat16", "bf16")]
)
def test_halves(dtype, c_type, header):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((2, 256)) * 2.0 ** rng.integers(-20, 9, (2, 256))).astype(dtype)
    pair = f"{c_type}2(a, b)"
    with np.errstate(all="ignore"):
        expected = {
            "a + b": a + b,
            "a > b ? a : -b": np.where(a > b, a, -b),
            "__hfma_relu(a, 1.f, 0.f) + __hadd_sat(b, 0.f)": np.maximum(a, np.zeros_like(a))
            + b.astype("f4").clip(0, 1).astype(dtype),
            f"__hmin2_nan(__hmin2_nan({pair}, {c_type}2(b, a)), {c_type}2(-a, -a)).x": np.minimum(np.minimum(a, b), -a),
            "float(a) * 3": (a.astype("f4") * 3).astype(dtype),
            f"__hmul2({pair}, {pair}).y": b * b,
            f"__hmax2({pair}, __lowhigh2highlow({pair})).x": np.maximum(a, b),
        }
    got = each_item((a, b), expected, dtype, (c_type, c_type), f"#include <cuda_{header}.h>\n")
    np.testing.assert_array_equal(got.astype("f4"), np.array(list(expected.values())).astype("f4"))


def test_shuffles_and_votes_with_any_mask():
    t = np.arange(64, dtype="i4")
    expected = {
        "__shfl_sync(~0u, a, 11, 8)": t // 8 * 8 + 3,
        "__shfl_up_sync(~0u, a, 3, 16)": np.where(t % 16 < 3, t, t - 3),
        "__shfl_down_sync(~0u, a * 0.5, 2) * 2": np.where(t % 32 < 30, t + 2, t),
        "a % 2 ? __shfl_xor_sync(0xaaaaaaaa, a, 2) : __ballot_sync(0x55555555, a < 5)": np.where(
            t % 2, t ^ 2, 21 * (t < 32)
        ),
        "__any_sync(~0u, a == 40) + 2 * __all_sync(~0u, a < 40)": np.where(t < 32, 2, 1),
        "__popc(__match_any_sync(~0u, a / 4)) + __reduce_max_sync(~0u, -a)": 4 - t // 32 * 32,
        "__syncthreads_count(a % 4 == 0) + __syncthreads_or(a == 63) + __syncthreads_and(a)": 17 + 0 * t,
    }
    np.testing.assert_array_equal(each_item((t, t), expected, "i4", ("int", "int")), list(expected.values()))


def test_packed_integers_and_calls():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-(2**30), 2**30, (2, 64), "i4")
    functions = """
        __device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
        __device__ __noinline__ int next(int n) { return n + 1; }"""
    expected = {
        "__sad(a, b, 3)": abs(a - b) + 3,
        "__vadd2(a, b)": (a.view("i2") + b.view("i2")).view("i4"),
        "__vmaxs2(a, b)": np.maximum(a.view("i2"), b.view("i2")).view("i4"),
        "__vabsdiffu4(a, b)": abs(a.view("u1").astype(int) - b.view("u1")).astype("u1").view("i4"),
        "__dp2a_hi(a, b, 0)": (a.view("i2").reshape(-1, 2).astype(int) * b.view("i1").reshape(-1, 4)[:, 2:]).sum(1),
        "(b > 0 ? fibonacci : next)(a & 7)": np.where(b > 0, np.array([0, 1, 1, 2, 3, 5, 8, 13])[a & 7], (a & 7) + 1),
    }
    np.testing.assert_array_equal(each_item((a, b), expected, "i4", ("int", "int"), functions), list(expected.values()))


def test_atomics_are_no_race():
    body = """
        __shared__ float sums[4]; __shared__ int most;
        const int t = threadIdx.x;
        if (t < 4) sums[t] = 0;
        most = 0;
        __syncthreads();
        atomicAdd(sums + t % 4, 0.5f); atomicMax(&most, t);
        __syncthreads();
        if (t < 4) atomicAdd(real + t, double(sums[t]));
        atomicMin(whole, -most); atomicAdd(whole + 1, 2); atomicXor(whole + 2, 1 << t % 5);
        atomicAdd(&half[1], __half(1));
        while (atomicCAS(whole + 3, 0, 1)) {}
        ++*(volatile int*)(whole + 4);
        atomicExch(whole + 3, 0);"""
    real, whole, half = np.zeros(4), np.zeros(5, "i4"), np.zeros(2, "f2")
    kernel("double* real, int* whole, __half* half", body, "#include <cuda_fp16.h>\n")((3,), (96,), (real, whole, half))
    assert (real.tolist(), whole.tolist(), half.tolist()) == ([36] * 4, [-95, 576, 30, 0, 288], [0, 288])


FAULTY = kernel(
    "int* x, int fault",
    """extern __shared__ int s[]; const int t = threadIdx.x;
    if (fault == 0) x[t + 1] = 1;
    if (fault == 1) x[t] = x[t - 1];
    if (fault == 2) s[t + 1] = t;
    s[t] = t + fault;
    if (fault == 3) x[t] = s[63 - t];
    if (fault == 4) x[t] = s[t ^ 1];
    __syncthreads();
    x[t] = s[(t + 32) % 64];
    if (fault == 5) s[t] = 0;
    if (fault == 6) x[0] = *(int*)((char*)x + 2);
    if (fault == 7) printf("hello");
    if (fault == 8) asm volatile("bar.arrive 1, 64;");""",
)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (0, "k.cu:3, thread 63 of block 0: it writes 4 bytes out of bounds, at byte 256 of an array of 256"),
        (1, "k.cu:4, thread 0 of block 0: it reads 4 bytes out of bounds, at byte -4"),
        (2, "k.cu:[56], .*(at byte 256 of 256 in shared memory|race)"),
        (3, "k.cu:[67], .* race in shared memory.* at k.cu:[67]"),
        (4, "k.cu:8, .* race in shared memory: it reads .* wrote it at k.cu:6"),
        (5, "k.cu:1[01], .* race in shared memory.* at k.cu:1[01]"),
        (6, "k.cu:12, .* misaligned"),
        (7, "k.cu:13, .* cannot run"),
        (8, "k.cu:14, .* cannot run `BAR.ARV"),
    ],
)
def test_a_fault_is_reported_with_its_line(fault, message):
    x = np.zeros(66, "i4")[1:65]
    with pytest.raises(EmulatorFault, match=message):
        FAULTY((1,), (64,), (x, np.int32(fault)), 256)
    assert not x.base[[0, -1]].any()
    FAULTY((1,), (64,), (x, np.int32(100)), 256)
    np.testing.assert_array_equal(x, 100 + np.roll(np.arange(64), 32))


def test_syncwarp_orders_a_warps_own_lanes():
    x = np.zeros(64, "i4")
    kernel("int* x", "__shared__ int s[64]; int t = threadIdx.x; s[t] = t; __syncwarp(); x[t] = s[t ^ 1];")(
        (1,), (64,), (x,)
    )
    np.testing.assert_array_equal(x, np.arange(64) ^ 1)


def test_bad_calls_are_refused_by_their_cause():
    x, none = np.zeros(64, "i4"), np.int32(100)
    for error, message, call in [
        (TypeError, "argument 1 has 8 bytes, and its parameter 4", ((1,), (64,), (x, 100))),
        (TypeError, "takes 2 arguments, not 1", ((1,), (64,), (x,))),
        (TypeError, "not list", ((1,), (64,), ([1], none))),
        (TypeError, "grid must be a tuple", (1, (64,), (x, none))),
        (EmulatorFault, "cannot launch a block of", ((1,), (64, 32), (x, none))),
        (EmulatorFault, "cannot launch a grid of", ((0,), (64,), (x, none))),
        (EmulatorFault, "bytes of shared memory", ((1,), (64,), (x, none), 1 << 20)),
    ]:
        with pytest.raises(error, match=message):
            FAULTY(*call)
    with pytest.raises(CompileError, match='extern "C"'):
        RawKernel("__global__ void k() {}", "k")((1,), (1,), ())
    with pytest.raises(ValueError, match="paste your headers"):
        RawKernel("", "k", ["-I."])


def test_cupys_arrays_go_through_cupy(monkeypatch):
    class Function:
        max_dynamic_shared_size_bytes = 49152

        def __call__(self, *arguments, **keywords):
            seen.append((arguments, keywords, self.max_dynamic_shared_size_bytes))

    def module(path):
        assert Path(path).read_bytes().startswith(b"\x7fELF")
        return SimpleNamespace(get_function={"k": Function()}.get)

    seen, cuda = (
        [],
        SimpleNamespace(
            runtime=SimpleNamespace(getDevice=int), Device=lambda: SimpleNamespace(compute_capability="80")
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=bytearray, cuda=cuda, RawModule=module))
    kernel("int* x", "*x = 1;")((2,), (32,), (bytearray(4),), 65536)
    assert seen == [(((2,), (32,), (bytearray(4),)), {"shared_mem": 65536, "stream": None}, 65536)]


@pytest.mark.gpu
@pytest.mark.usefixtures("needs_gpu")
def test_a_gpu_agrees_with_the_emulator():
    cupy = pytest.importorskip("cupy")
    on_host, on_gpu = np.zeros(64, "i4"), cupy.zeros(64, "i4")
    for x in (on_host, on_gpu):
        FAULTY((1,), (64,), (x, np.int32(100)), 256)
    np.testing.assert_array_equal(on_gpu.get(), on_host)
