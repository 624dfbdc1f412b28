// The timers' own kernels. They include no header, so NVRTC compiles them anywhere.

constexpr int LOADS_IN_FLIGHT = 4;  // 64 bytes a thread hide the latency of DRAM

// Hands each of `count` 16-byte words to `use`, with several loads under way before the first is needed.
template <class Use> __device__ void for_each_word(const uint4* __restrict__ words, long long count, Use use) {
    const long long threads = (long long)gridDim.x * blockDim.x;
#pragma unroll 1  // unrolled, it takes so many registers that only half of the blocks fit an SM at once
    for (long long first = (long long)blockIdx.x * blockDim.x + threadIdx.x; first < count;
         first += threads * LOADS_IN_FLIGHT) {
        uint4 loaded[LOADS_IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i)
            if (first + i * threads < count) loaded[i] = words[first + i * threads];
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i)
            if (first + i * threads < count) use(first + i * threads, loaded[i]);
    }
}

__device__ void read_words(const uint4* words, long long count, unsigned* sink) {
    unsigned seen = 0;
    for_each_word(words, count, [&](long long, uint4 word) { seen ^= word.x ^ word.y ^ word.z ^ word.w; });
    // The compiler must keep the loads for this store, which next to never happens.
    if (seen == 0x9e3779b9u) *sink = seen;
}

extern "C" __global__ void warpfold_bench_read(const uint4* words, long long count, unsigned* sink) {
    read_words(words, count, sink);
}

// The same read under its own name, by which the CUPTI timer tells one sample from the next.
extern "C" __global__ void warpfold_bench_flush(const uint4* words, long long count, unsigned* sink) {
    read_words(words, count, sink);
}

extern "C" __global__ void warpfold_bench_copy(const uint4* words, long long count, uint4* __restrict__ destination) {
    for_each_word(words, count, [&](long long at, uint4 word) { destination[at] = word; });
}

// Bounded by the SM's own clock, so it ends whatever the host does.
extern "C" __global__ void warpfold_bench_spin(long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {
    }
}
