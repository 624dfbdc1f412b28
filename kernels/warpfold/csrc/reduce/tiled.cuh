// The tiled traversal, for small sets whose outputs lie in another order than they do. A tile is a box of outputs
// with long runs in both arrays. A block reduces it in the input's order, and passes the results through shared
// memory to write them in the output's.
#include "core/tiles.cuh"
#include "reduce/columns.cuh"

// A gap after each row of banks keeps lanes that are a power of two apart off each other's.
INLINE Op::Output& result_slot(u32 number) {
    return shared_memory<Op::Output>()[number + number / SLOTS_PER_ROW * SLOTS_PER_GAP];
}

REDUCTION_KERNEL {
    fill_tables();
    constexpr int SLOT = OUTPUT, ALONG_RUN = ADDED;  // shifted vectors may reach past the tile
    // Places within a tile are worked out once for all of the block's. Those past the end repeat the last one.
    Offsets<ADDED + SHIFTS> vectors[SPREAD];
    Offset places[SPREAD * WIDTH];
    UNROLL
    for (int s = 0; s < SPREAD; ++s)
        vectors[s] = p.columns(min(Index(threadIdx.x + s * blockDim.x), p.columns.count - 1));
    UNROLL
    for (int i = 0; i < SPREAD * WIDTH; ++i) places[i] = p.places(threadIdx.x + i * blockDim.x)[0];

    NO_UNROLL
    for (Index tile = blockIdx.x; tile < p.tiles.count; tile += gridDim.x) {
        const auto origin = tile_origin<ADDED>(tile, p);
        const Cursor<> inputs = Cursor<>::of(p.strides, INPUT_POINTERS), corner = inputs + origin;
        Columns columns;
        reduce_rows(
            columns, inputs, [&](int s) { return corner + vectors[s]; }, [](int, int) { return 0; },
            {0, 1, LOADS, p.rows.count}, p);
        __syncthreads();  // the last tile's results have been read
        UNROLL
        for (int i = 0; i < SPREAD * WIDTH; ++i)
            if (threadIdx.x + i / WIDTH * blockDim.x < p.columns.count &&
                (!SHIFTS || vectors[i / WIDTH][ALONG_RUN] + i % WIDTH < p.run))
                result_slot(vectors[i / WIDTH][SLOT] + i % WIDTH * p.slot_step) =
                    to_output(columns[i / WIDTH][i % WIDTH], p);
        __syncthreads();
        const Destination<Op::Output> outputs = {OUTPUT_POINTERS};
        UNROLL
        for (int i = 0; i < SPREAD * WIDTH; ++i) {
            const u32 number = threadIdx.x + i * blockDim.x;
            if (number < p.places.count)
                outputs.write<1>(origin[OUTPUT] + places[i], 0, [&](int) { return result_slot(number); });
        }
    }
}
