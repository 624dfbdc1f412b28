// A stage's arrays, and one vector's worth of each in registers. It follows the generated lists of operands.
#pragma once
#include "core/memory.cuh"

// How a vector of an operand lies in memory: whole and aligned, as one repeated element, or anyhow.
enum Access { VECTOR, SAME, EACH };
// When an input is loaded: once and then held, once for its whole set, or from the cache at each use.
enum Life { STREAMED, PER_SET, FRESH };
// An output has a value for each element or each set; a sum adds those of all of a block's sets.
enum Extent { ELEMENT, SET, ELEMENT_SUM, SET_SUM };

#define INPUT_PARAMETER(k, name, T, access, life) const T* __restrict__ array##k,
#define OUTPUT_PARAMETER(k, T, access, extent) T* __restrict__ array##k,
#define ARGUMENT(k, ...) array##k,

constexpr u32 BLOCK_THREADS = 1 << (LOG2_LANES + LOG2_SLOTS);

struct Arrays {
#define INPUT_POINTER(k, name, T, access, life) const T* array##k;
#define OUTPUT_POINTER(k, T, access, extent) T* array##k;
    FOR_EACH_INPUT(INPUT_POINTER)
    FOR_EACH_OUTPUT(OUTPUT_POINTER)
};

// Where a vector starts. It runs along neighbouring sets if COLUMNS, and else along the elements of one.
struct Spot {
    const Params& p;
    Index set, element;
    decltype(Params::sets.origin) start;

    INLINE Offset operator()(int operand, int e) const {
        if (e == 0 || (!COLUMNS && IN_ORDER >> operand & 1)) return start[operand] + e;
        return p.sets(set + COLUMNS * e)[operand] + p.reduced(element + !COLUMNS * e)[operand];
    }
    INLINE Index position(int e) const { return POSITION_IS_ELEMENT ? element + !COLUMNS * e : (*this)(EXTRA, e); }
};

// The same word, which the compiler cannot know to be the same.
INLINE u32 opaque(u32 word) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+r"(word));
#endif
    return word;
}

template <class T, int N, Access How> struct Piece {
    static constexpr int SIZE = How == SAME ? 1 : N;
    Vector<T, SIZE> values;

    INLINE T operator[](int e) const { return values[SIZE == 1 ? 0 : e]; }

    INLINE void fetch(const T* array, int operand, const Spot& spot) {
        if constexpr (How == EACH) values = Vector<T, N>::of([&](int e) { return array[spot(operand, e)]; });
        else values = load<SIZE>(array + spot(operand, 0));
    }
};

template <Access How, int N, class T, class Value>
INLINE void put(T* array, int operand, const Spot& spot, Value value) {
    if constexpr (How == VECTOR) {
        store(array + spot(operand, 0), Vector<T, N>::of(value));
    } else {
        UNROLL
        for (int e = 0; e < N; ++e) array[spot(operand, e)] = value(e);
    }
}

// N neighbours of every input. Those that are never fetched cost nothing.
template <int N> struct Pieces {
#define PIECE(k, name, T, access, life) Piece<T, N, access> input##k;
    FOR_EACH_INPUT(PIECE)

    template <Life Which> INLINE void fetch(const Arrays& arrays, const Spot& spot) {
        // Hoisted out of the loop over sets, weights would take the registers that their gradients need.
        const u32 unhoisted = Which == FRESH && LOOPS && HELD > 2 ? opaque(0) : 0;
#define FETCH(k, name, T, access, life) \
    if constexpr (life == Which) input##k.fetch(arrays.array##k + unhoisted, k, spot);
        FOR_EACH_INPUT(FETCH)
    }

    template <Life Which> INLINE void name_values(Values& values, int e) const {
#define NAME_VALUE(k, name, T, access, life) \
    if constexpr (life == Which) values.name = input##k[e];
        FOR_EACH_INPUT(NAME_VALUE)
    }

    INLINE void forget_origin() {
#define FORGET(k, name, T, access, life)                                       \
    if constexpr (life == STREAMED && sizeof(input##k.values.words[0]) == 4) { \
        UNROLL                                                                 \
        for (auto& word : input##k.values.words) word = opaque(word);          \
    }
        FOR_EACH_INPUT(FORGET)
    }

    // What registers cannot hold of a set waits in shared memory, each thread's items in places of its own.
    template <class Use> INLINE void for_each_stashed(u32 number, const Params& p, Use use) {
        u8* region = shared_memory<u8>() + p.stash_start;
#define STASHED(k, name, T, access, life)                                                                             \
    if constexpr (life == STREAMED) {                                                                                 \
        using Slot = decltype(input##k.values);                                                                       \
        use(                                                                                                          \
            input##k, reinterpret_cast<T*>(reinterpret_cast<Slot*>(region) + (number * BLOCK_THREADS + threadIdx.x)), \
            [](const Arrays& arrays) { return arrays.array##k; }, k);                                                 \
        region += p.stashed * BLOCK_THREADS * sizeof(Slot);                                                           \
    }
        FOR_EACH_INPUT(STASHED)
    }

    INLINE void start_stashing(const Arrays& arrays, const Spot& spot, u32 number) {
        for_each_stashed(number, spot.p, [&](auto piece, auto* slot, auto array, int operand) {
            start_copy<decltype(piece)::SIZE>(slot, array(arrays) + spot(operand, 0));
        });
    }

    INLINE void unstash(u32 number, const Params& p) {
        for_each_stashed(number, p, [](auto& piece, auto* slot, auto, int) {
            piece.values = load<sizeof(piece) / sizeof(*slot)>(slot);
        });
    }
};
