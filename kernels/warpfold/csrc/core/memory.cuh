// Wide loads and stores, and staging in shared memory.
#pragma once
#include "core/arithmetic.cuh"

// N elements that move in one instruction. Holding them as words keeps the compiler from splitting the load.
template <class T, int N> struct Vector {
    static constexpr int BYTES = N * sizeof(T);
    static constexpr int ALIGNMENT = BYTES % 16 ? BYTES & -BYTES : 16;
    using Word = Unsigned<(sizeof(T) >= 8 ? sizeof(T) : ALIGNMENT < 4 ? ALIGNMENT : 4)>;
    static constexpr int PER_WORD = sizeof(Word) / sizeof(T);
    alignas(ALIGNMENT) Word words[N / PER_WORD];

    INLINE T operator[](int i) const {
        if constexpr (sizeof(T) == 16) return bit_cast<T>(words[i]);
        else return bit_cast<T>(Unsigned<sizeof(T)>(words[i / PER_WORD] >> (i % PER_WORD * 8 * sizeof(T))));
    }

    template <class Element> static INLINE Vector of(Element element) {
        Vector vector{};
        UNROLL
        for (int i = 0; i < N; ++i) {
            const Word bits = bit_cast<Unsigned<sizeof(T)>>(T(element(i)));
            if constexpr (sizeof(T) == 16) vector.words[i] = bits;
            else vector.words[i / PER_WORD] |= bits << (i % PER_WORD * 8 * sizeof(T));
        }
        return vector;
    }
};

// Column `column` of four words of four bytes. All four columns take eight instructions between them.
INLINE u32 byte_column(u32 a, u32 b, u32 c, u32 d, int column) {
    const u32 pairs = column < 2 ? 0x5140 : 0x7362;
    return __byte_perm(__byte_perm(a, b, pairs), __byte_perm(c, d, pairs), column % 2 ? 0x7632 : 0x5410);
}

#ifdef __CUDA_ARCH__
INLINE void expect_aligned(const void*, int) {}

template <class T> INLINE T* shared_memory() {
    extern __shared__ __align__(16) u8 dynamic_shared_memory[];
    return reinterpret_cast<T*>(dynamic_shared_memory);
}
#endif

template <int N, class T> INLINE Vector<T, N> load(const T* from) {
    expect_aligned(from, Vector<T, N>::ALIGNMENT);
    return *reinterpret_cast<const Vector<T, N>*>(from);
}

template <int N, class T> INLINE void store(T* to, Vector<T, N> vector) {
    expect_aligned(to, Vector<T, N>::ALIGNMENT);
    *reinterpret_cast<Vector<T, N>*>(to) = vector;
}

// `at` counts 16 bytes.
template <class Thing> INLINE Thing* in_scratch(u8* scratch, u64 at) {
    return reinterpret_cast<Thing*>(scratch + at * 16);
}

// How many elements lie between `pointer` and the next boundary of an N-element vector.
template <int N, class T> INLINE u32 elements_to_boundary(const T* pointer) {
    return -u32(reinterpret_cast<u64>(pointer) / sizeof(T)) % N;
}

// Starts a copy of N elements from global to shared memory. From sm_80 on it takes no register,
// so a block can have its whole tile in flight.
template <int N, class T> INLINE void start_copy(T* to, const T* from) {
#if __CUDA_ARCH__ >= 800
    const u32 shared_address = u32(__cvta_generic_to_shared(to));
    if constexpr (N * sizeof(T) == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address), "l"(from) : "memory");
        return;
    } else if constexpr (N * sizeof(T) >= 4) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address), "l"(from), "n"(N * sizeof(T))
                     : "memory");
        return;
    } else
#endif
        store(to, load<N>(from));
}

INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// Where, from `at_byte` of shared memory on, a copy of `array` keeps its offset from a 16-byte boundary.
// So it needs 16 spare bytes.
template <class T> INLINE T* staging_place(const T* array, u32 at_byte) {
    constexpr int CHUNK = 16 / sizeof(T);
    return shared_memory<T>() + at_byte / sizeof(T) + (CHUNK - elements_to_boundary<CHUNK>(array)) % CHUNK;
}

// Threads that share a copy: a warp or more.
struct Copiers {
    u32 own = threadIdx.x, count = blockDim.x;
};

// They cover `count` elements, of any alignment, with whole(at) for 16 bytes and single(at) at either end.
template <class T, class Whole, class Single>
INLINE void cover(const T* array, u32 count, Whole whole, Single single, Copiers copiers = {}) {
    constexpr int CHUNK = 16 / sizeof(T);
    const u32 head = min(count, elements_to_boundary<CHUNK>(array)), body = (count - head) / CHUNK * CHUNK;
    _Pragma("unroll 4")
    for (u32 at = head + copiers.own * CHUNK; at < head + body; at += copiers.count * CHUNK) whole(at);
    if (copiers.own < count - body) single(copiers.own < head ? copiers.own : copiers.own + body);
}

// They start to copy `count` elements to shared memory that is as misaligned, and touch no byte outside them.
template <class T> INLINE void start_run(T* to, const T* from, u32 count, Copiers copiers = {}) {
    cover(
        from, count, [&](u32 at) { start_copy<16 / sizeof(T)>(to + at, from + at); },
        [&](u32 at) { to[at] = from[at]; }, copiers);
}

template <class T> INLINE const T* start_staging(const T* from, u32 count, u32 at_byte = 0) {
    T* tile = staging_place(from, at_byte);
    start_run(tile, from, count);
    return tile;
}

template <class T> INLINE void unstage(T* to, const T* tile, u32 count) {
    cover(
        to, count, [&](u32 at) { store(to + at, load<16 / sizeof(T)>(tile + at)); },
        [&](u32 at) { to[at] = tile[at]; });
}
