// A call's input arrays, read in step, and the map that makes one value of their elements. Input 0 leads: the
// traversal is planned for it, and each of the others gets the widest loads that its own strides allow.
#pragma once
#include "core/memory.cuh"
#include "core/space.cuh"
#include "instructions/protocol.cuh"

// source.py defines these, unless the values are the elements of a single array.
#ifndef INPUT_PARAMETERS
#define INPUT_PARAMETERS const T* __restrict__ input
#define INPUT_POINTERS input
#define INPUT_TYPES T
#define INPUT_PIECES 16
constexpr int INPUTS = 1;
constexpr bool MAPS = false, DROPS = false;
INLINE Item<T> map_inputs(T value) { return {value}; }
#endif

// An instruction may keep a table in shared memory, if launch.py says that the whole block calls this first.
#ifndef FILLS_TABLES
INLINE void fill_tables() {}
#endif

// The operands of a Space: kept axes place an output, reduced axes give a position. The other inputs follow,
// and then any operand that a traversal adds.
constexpr int INPUT = 0, OUTPUT = 1, POSITION = 1, ADDED = INPUTS + 1;
template <int K> constexpr int OPERAND = K ? K + 1 : INPUT;

template <int K, class First, class... Rest> struct Nth : Nth<K - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> {
    using Type = First;
};
template <int K> using Element = typename Nth<K, INPUT_TYPES>::Type;

// For each input, how many of a vector's elements one load can bring; 0 if they are all the same one.
constexpr int PIECES[] = {INPUT_PIECES};
template <int K> constexpr int PIECE = PIECES[K];

// The addresses, in inputs K and up, of one value's elements.
template <int K = 0> struct Cursor {
    const Element<K>* address;
    Offset stride;  // along a vector; it is used only where that is not known to be 0 or 1
    Cursor<K + 1> rest;

    template <int N, class... Rest>
    static INLINE Cursor of(Offsets<N> strides, const Element<K>* address, Rest... rest) {
        return {address, strides[OPERAND<K>], Cursor<K + 1>::of(strides, rest...)};
    }

    template <int N> INLINE Cursor operator+(Offsets<N> offsets) const {
        return {address + offsets[OPERAND<K>], stride, rest + offsets};
    }

    template <class Count> INLINE const Element<K>* address_after(Count count) const {
        if constexpr (PIECE<K> == 1) return address + Offset(count) * stride;
        else return PIECE<K> ? address + count : address;
    }

    // Moved along the axis of the vectors.
    template <class Count> INLINE Cursor along(Count count) const {
        return {address_after(count), stride, rest.along(count)};
    }
};

template <> struct Cursor<INPUTS> {
    template <int N> static INLINE Cursor of(Offsets<N>) { return {}; }
    template <int N> INLINE Cursor operator+(Offsets<N>) const { return {}; }
    template <class Count> INLINE Cursor along(Count) const { return {}; }
};

// The elements, from inputs K and up, of Width values.
template <int Width, int K = 0> struct Fetched : Fetched<Width, K + 1> {
    using Rest = Fetched<Width, K + 1>;
    static constexpr int PER_LOAD = PIECE<K> == 0 ? 1 : PIECE<K> < Width ? PIECE<K> : Width;
    static constexpr int LOADS = PIECE<K> == 0 ? 1 : Width / PER_LOAD;
    Vector<Element<K>, PER_LOAD> pieces[LOADS];

    INLINE void fill(Cursor<K> from) {
        UNROLL
        for (int i = 0; i < LOADS; ++i) pieces[i] = load<PER_LOAD>(from.address_after(i * PER_LOAD));
        Rest::fill(from.rest);
    }

    template <class... Earlier> INLINE auto item(int e, Earlier... earlier) const {
        const auto& piece = pieces[e / PER_LOAD % LOADS];
        if constexpr (is_fp8<Element<K>> && PER_LOAD > 1)  // one instruction converts two
            return Rest::item(e, earlier..., half_of_pair(piece[e % PER_LOAD & ~1], piece[e % PER_LOAD | 1], e % 2));
        else return Rest::item(e, earlier..., piece[e % PER_LOAD]);
    }
};

template <int Width> struct Fetched<Width, INPUTS> {
    INLINE void fill(Cursor<INPUTS>) {}
    template <class... Elements> INLINE auto item(int, Elements... elements) const { return map_inputs(elements...); }
};

template <int Width> INLINE Fetched<Width> fetch_vector(Cursor<> from) {
    Fetched<Width> fetched;
    fetched.fill(from);
    return fetched;
}

// If the traversal only numbers the values, `p.positions` gives the position that a number stands for.
template <class At, class P> INLINE auto true_positions(At at, const P& p, decltype(&p.positions, nullptr)) {
    return positions<false, At::ONLY_BATCH>([at, &p](int k) { return Index(p.positions(at(k))[0]); });
}
template <class At, class P> INLINE At true_positions(At at, const P&, const void*) { return at; }

// Tells that within each Run neighbours of a batch, positions rise or fall in equal steps.
template <class At, int Run> struct InRuns : At {
    static constexpr int RUN = Run;
};

// Hands item(0) … item(N − 1) to an instruction, as one batch. They were loaded Width at a time.
template <class Instruction, int N, int Width, int Run = Width, class ItemAt, class Numbers>
INLINE void reduce_items(typename Instruction::Accumulator& accumulator, ItemAt item, Numbers numbers,
                         const Params& p) {
    auto at = true_positions(numbers, p, nullptr);
    using At = decltype(at);
    Item<T> items[N];
    T values[N];
    UNROLL
    for (int k = 0; k < N; ++k) {
        items[k] = item(k);
        values[k] = items[k].value;
    }
    if constexpr (MAPS) Instruction::reduce(accumulator, values, WithItems<At, T, DROPS>{at, items});
    else if constexpr (Width * sizeof(T) >= 4 && N * sizeof(T) % 4 == 0)
        Instruction::reduce(accumulator, values, InWords<InRuns<At, is_same<At, Numbers> ? Run : 1>>{{at}});
    else Instruction::reduce(accumulator, values, at);
}

// As reduce_items, for N narrow items that lie side by side in words, though they may not fill the last.
// InSteps says that their positions rise or fall in equal steps.
template <class Instruction, int N, bool Ascending, bool OnlyBatch, bool InSteps, class ItemAt, class Locate>
INLINE void reduce_words(typename Instruction::Accumulator& accumulator, ItemAt item, Locate locate, const Params& p) {
    // Integers gain more from whole words than one more batch costs them.
    constexpr int PER_WORD = sizeof(T) < 4 ? 4 / sizeof(T) : 1, WHOLE = is_small_integer<T> ? N - N % PER_WORD : N;
    if constexpr (WHOLE > 0)
        reduce_items<Instruction, WHOLE, PER_WORD, (InSteps ? PER_WORD : 1)>(
            accumulator, item, positions<Ascending, OnlyBatch>(locate), p);
    if constexpr (WHOLE < N) {
        const auto at = positions<Ascending, (OnlyBatch && WHOLE == 0)>([&](int k) { return locate(WHOLE + k); });
        reduce_items<Instruction, N - WHOLE, 1>(accumulator, [&](int k) { return item(WHOLE + k); }, at, p);
    }
}
