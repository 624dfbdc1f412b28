// The tiled traversal, for small sets whose outputs lie in another order than they do. A tile is a box of outputs
// with long runs in both arrays. A block reduces it step by step in the input's order, and passes the results through
// shared memory to write them in the output's.
#include "core/tiles.cuh"
#include "reduce/columns.cuh"

constexpr int PLACE = 0, SLOT = 1, ALONG_RUN = 2;  // of a result: in the output, in shared memory, and in its run

// A tile's results. Slots are misaligned as their places are, so that narrow ones can leave in words of Packed.
template <int Packed, class Output> struct Results {
    Destination<Output> outputs;
    Offset origin;

    INLINE u32 misalignment() const {
        if constexpr (Packed == 1) return 0;
        else return -elements_to_boundary<Packed>(static_cast<Output*>(outputs.base) + origin) % Packed;
    }
    template <class P> INLINE Output& in_slot(u32 slot, const P& p) const {
        slot += misalignment();
        if constexpr (SWIZZLES) slot ^= slot >> p.swizzle_shift & p.swizzle_mask;  // words stay whole
        return shared_memory<Output>()[slot];
    }

    template <class P> INLINE void write_all(const P& p) const {
        const auto write_one = [&](Offsets<3> at) {
            outputs.template write<1>(origin + at[PLACE], 0, [&](int) { return in_slot(at[SLOT], p); });
        };
        const auto into_word = [&](Offsets<3> at) { return Offset((misalignment() + at[SLOT]) % Packed); };
        const auto is_in_word = [&](Offsets<3> at) { return Index(at[ALONG_RUN] - into_word(at)) <= p.last_word; };
        NO_UNROLL
        for (Index word = threadIdx.x; word < p.words.count; word += blockDim.x) {
            const auto at = p.words(word);
            if constexpr (Packed == 1) write_one(at);
            else if (is_in_word(at))
                store(static_cast<Output*>(outputs.base) + (origin + at[PLACE] - into_word(at)),
                      load<Packed>(&in_slot(at[SLOT] - into_word(at), p)));
        }
        if (Packed == 1 || !(p.is_ragged | misalignment())) return;
        NO_UNROLL
        for (Index end = threadIdx.x; end < p.ends.count; end += blockDim.x)
            if (const auto at = p.ends(end); !is_in_word(at)) write_one(at);
    }
};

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
        reduce_words<Op, LOADS, ASCENDING, true, decltype(p.rows)::RANK == 1>(
            columns[s][0], item, [&](int k) { return Index(p.rows(k)[POSITION]); }, p);
    }
}

REDUCTION_KERNEL {
    fill_tables();
    // Places within a step are worked out once for all of the tile's. A vector past an end is moved back.
    Offsets<ADDED> vectors[SPREAD];
    UNROLL
    for (int s = 0; s < SPREAD; ++s) {
        const auto at = p.columns(min(Index(threadIdx.x + s * blockDim.x), p.columns.count - 1));
        const Offset past = SHIFTS ? max(at[ADDED] - Offset(p.last_vector), Offset(0)) : 0;
        vectors[s] = Offsets<ADDED>{{-past, -past * Offset(p.slot_step)}} + at;
    }
    const auto origin = tile_origin<ADDED>(blockIdx.x, p);
    const Results<PACKED, Op::Output> results = {{OUTPUT_POINTERS}, origin[OUTPUT]};
    NO_UNROLL
    for (Index step = 0; step < p.steps.count; ++step) {
        const auto first = box_origin<ADDED>(p.steps(step), p.step_cut, {});
        const auto start = origin + first;
        Columns columns;
        const Cursor<> inputs = Cursor<>::of(p.strides, INPUT_POINTERS);
        const auto top_of = [&](int s) { return start + vectors[s]; };
        if constexpr (ROW_WIDTH > 1) reduce_along_rows<ROW_WIDTH>(columns, inputs, top_of, p);
        else reduce_rows(columns, inputs, top_of, [](int, int) { return 0; }, {0, 1, LOADS, p.rows.count}, p);
        UNROLL
        for (int i = 0; i < SPREAD * WIDTH; ++i) {
            const u32 slot = first[SLOT] + i % WIDTH * p.slot_step + vectors[i / WIDTH][SLOT];
            results.in_slot(slot, p) = to_output(columns[i / WIDTH][i % WIDTH], p);
        }
    }
    __syncthreads();
    results.write_all(p);
}
