// The tiled traversal, for small sets whose outputs lie in another order than they do. A tile is a box of outputs
// with long runs in both arrays. A block reduces it in the input's order, and passes the results through shared
// memory to write them in the output's.
#include "core/tiles.cuh"
#include "reduce/columns.cuh"

// A gap after each row of banks keeps lanes that are a power of two apart off each other's.
INLINE u32 slot_of(u32 number) { return number + number / SLOTS_PER_ROW * SLOTS_PER_GAP; }

// Reads N results, and gives a function of their number.
template <int N, class Output> INLINE auto results_from(const Output& first) {
    if constexpr (N == 1) return [result = first](int) { return result; };
    else return [results = load<N>(&first)](int e) { return results[e]; };
}

// Where each set is one short run of LOADS items, the vectors lie along that.
template <int Width, class Top, class P>
INLINE void reduce_along_rows(Columns& columns, Cursor<> inputs, Top top_of, const P& p) {
    constexpr int EACH = (LOADS + Width - 1) / Width;
    Fetched<Width> vectors[SPREAD * EACH];
    const auto start_of = [&](int i) { return top_of(i / EACH)[INPUT] + p.rows.origin[INPUT] + i % EACH * Width; };
    if constexpr (ROW_SHIFTS) {
        Unaligned<Width> loaded[SPREAD * EACH];
        UNROLL
        for (int i = 0; i < SPREAD * EACH; ++i) loaded[i].fill(inputs.address, start_of(i), p);
        shift_all(vectors, [&](int i) { return loaded[i]; }, inputs.address, p);
    } else {
        UNROLL
        for (int i = 0; i < SPREAD * EACH; ++i) vectors[i].pieces[0] = load<Width>(inputs.address + start_of(i));
    }
    UNROLL
    for (int s = 0; s < SPREAD; ++s) {
        columns[s][0] = Op::null_accumulator();
        const auto item = [&](int k) { return vectors[s * EACH + k / Width].item(k % Width); };
        reduce_words<Op, LOADS, ASCENDING, true>(
            columns[s][0], item, [&](int k) { return Index(p.rows(k)[POSITION]); }, p);
    }
}

REDUCTION_KERNEL {
    fill_tables();
    constexpr int SLOT = OUTPUT, ALONG_RUN = ADDED;                 // shifted vectors may reach past the tile
    constexpr int STORES = (SPREAD * WIDTH + PACKED - 1) / PACKED;  // each of PACKED results
    // Places within a tile are worked out once for all of the block's. Those past the end repeat the last one.
    Offsets<ADDED + SHIFTS> vectors[SPREAD];
    Offset places[STORES];
    const auto stored = [&](int i) { return min(Index(threadIdx.x + i * blockDim.x), p.places.count - 1); };
    UNROLL
    for (int s = 0; s < SPREAD; ++s)
        vectors[s] = p.columns(min(Index(threadIdx.x + s * blockDim.x), p.columns.count - 1));
    int slots[SPREAD * WIDTH];  // negative for a column that is not the thread's to store
    UNROLL
    for (int i = 0; i < SPREAD * WIDTH; ++i) {
        const int s = i / WIDTH, e = i % WIDTH;
        const bool is_own =
            threadIdx.x + s * blockDim.x < p.columns.count && (!SHIFTS || vectors[s][ALONG_RUN] + e < p.run);
        slots[i] = slot_of(vectors[s][SLOT] + e * p.slot_step) | -int(!is_own);
    }
    Op::Output* const results = shared_memory<Op::Output>();
    UNROLL
    for (int i = 0; i < STORES; ++i) places[i] = p.places(stored(i))[0];

    NO_UNROLL
    for (Index tile = blockIdx.x; tile < p.tiles.count; tile += gridDim.x) {
        const auto origin = tile_origin<ADDED>(tile, p);
        Columns columns;
        const Cursor<> inputs = Cursor<>::of(p.strides, INPUT_POINTERS);
        const auto top_of = [&](int s) { return origin + vectors[s]; };
        if constexpr (ROW_WIDTH > 1) reduce_along_rows<ROW_WIDTH>(columns, inputs, top_of, p);
        else reduce_rows(columns, inputs, top_of, [](int, int) { return 0; }, {0, 1, LOADS, p.rows.count}, p);
        __syncthreads();  // the last tile's results have been read
        UNROLL
        for (int i = 0; i < SPREAD * WIDTH; ++i)
            if (slots[i] >= 0) results[slots[i]] = to_output(columns[i / WIDTH][i % WIDTH], p);
        __syncthreads();
        const Destination<Op::Output> outputs = {OUTPUT_POINTERS};
        UNROLL
        for (int i = 0; i < STORES; ++i) {
            const auto result = results_from<PACKED>(results[slot_of(stored(i) * PACKED)]);
            if (threadIdx.x + i * blockDim.x < p.places.count)
                outputs.write<PACKED>(origin[OUTPUT] + places[i], 1, result);
        }
    }
}
