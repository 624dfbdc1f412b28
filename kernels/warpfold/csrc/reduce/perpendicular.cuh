// The perpendicular traversal: the contiguous axis is kept, so each lane owns columns and walks down rows.
// A block is `across` lanes wide and `down` deep. If rows are split across blocks, it leaves accumulators in `parts`,
// for the last of those blocks if it CLOSES, and else for finish.cuh. It leaves them too if a reduced axis has been
// folded into the columns, unless it FUSES_FOLDS itself.
//
// If REALIGNS, rows may start at any address. A thread's rows are all misaligned alike, so it loads aligned vectors
// and owns the columns that those happen to hold. What it takes in from beyond the ends of a run is thrown away.
// Such loads could leave the array in its first and last rows, so those are not among `rows`.
// If SHIFTS, rows may start anywhere too, but need not be alike: see unaligned.cuh.
#include "core/atomics.cuh"
#include "reduce/columns.cuh"

// More operands of `columns`: the place of a vector's first column among all columns, and within its run.
constexpr int NUMBER = ADDED, ALONG_RUN = ADDED + 1;
constexpr bool OVERRUNS = REALIGNS || SHIFTS;  // whether vectors may reach past a run's end

template <class At> INLINE Index column_number(At at, Index vector) {
    if constexpr (OVERRUNS) return at[NUMBER];
    else return vector * WIDTH;
}

INLINE Index folded_position(Index column, const Params& p) {
    return FOLDS ? p.fold_positions(p.fold.remainder(p.fold_inner.quotient(column)))[0] : 0;
}

INLINE Accumulator with_end_rows(Accumulator inner_rows, Cursor<> column, Index position, const Params& p) {
    Accumulator ends = Op::null_accumulator();
    reduce_vectors<1, 2, false, true>(ends, {0, 1, 0, 2}, 0, p, [&](Index number) {
        const auto at = p.end_rows(number);
        return Place{column + at, position + at[POSITION]};
    });
    return Op::fuse_accumulators(inner_rows, ends);
}

// Leaves the result of all layers in the first.
INLINE void fuse_layers(Accumulator* slots, u32 layers, u32 block_columns) {
    __syncthreads();
    NO_UNROLL
    for (; layers > 1; layers = (layers + 1) / 2) {
        const u32 upper = (layers + 1) / 2 * block_columns;
        NO_UNROLL
        for (u32 i = threadIdx.x; i < layers / 2 * block_columns; i += blockDim.x)
            slots[i] = Op::fuse_accumulators(slots[i], slots[i + upper]);
        __syncthreads();
    }
}

// A block's vectors come in groups that hold whole sets. Calls leave(output, accumulator) for each of those sets.
template <class Column, class Leave, class P>
INLINE void fuse_folds(Index block_first, Column column, Leave leave, const P& p) {
    const Group lanes(p.log2_lanes);
    const u32 inner = p.fold_inner.value, fold = p.fold.value;
    NO_UNROLL
    for (u32 done = 0; done < p.block_sets; done += lanes.per_block) {  // once, if a set has several lanes
        const u32 set = done + lanes.number, group = p.group_sets.quotient(set), within = p.group_sets.remainder(set);
        const u32 first = within + p.fold_inner.quotient(within) * (fold - 1) * inner;
        const Index vector = block_first + group * p.group_vectors;
        const auto at = p.columns(vector);
        const Index output = p.fold.quotient(column_number(at, vector)) + within;
        bool live = set < p.block_sets && vector < p.columns.count && output < p.kept.count;
        if constexpr (OVERRUNS) live &= at[ALONG_RUN] + first < p.run;
        const auto folded = [&](u32 f) { return column(group * p.group_vectors * WIDTH + first + f * inner); };
        const Accumulator fused = group_reduce<Op>(fuse_parts(lanes, live ? fold : 0, folded), lanes);
        if (live && lanes.lane == 0) leave(output, fused);
    }
}

REDUCTION_KERNEL {
    fill_tables();
    const u32 across = p.across.value, block_vectors = across * SPREAD;
    // A realigned block may need its last vector only to complete the one before. One that fuses takes whole groups.
    const u32 owned_vectors = REALIGNS || FUSES_FOLDS ? p.owned_vectors : block_vectors;
    const u32 depth = ALONE ? 0 : p.across.quotient(threadIdx.x), lane = threadIdx.x - depth * across;
    const Index block_first = Index(blockIdx.x) * owned_vectors, first_vector = block_first + lane;
    const bool live = depth < p.down && first_vector < p.columns.count;
    if (ALONE && !live) return;

    const Cursor<> inputs = Cursor<>::of(p.strides, INPUT_POINTERS);
    // Vectors past the end repeat the last one, which spares each load a mask.
    const auto vector_of = [&](int s) { return min(first_vector + s * across, p.columns.count - 1); };
    Offset shift = 0, along_run = 0;
    if constexpr (REALIGNS) {
        const auto at = p.columns(vector_of(0));
        shift = -elements_to_boundary<WIDTH>((inputs + at + p.rows(depth)).address) % WIDTH;
        along_run = at[ALONG_RUN] - shift;
    }
    const auto top_of = [&](int s) {
        const bool is_past_run = REALIGNS && along_run >= Offset(p.run);
        auto top = p.columns(vector_of(s));
        top.of[INPUT] -= shift + (is_past_run ? WIDTH : 0);
        return top;
    };
    const auto position_of = [&](int s, int e) {
        return folded_position(column_number(p.columns(vector_of(s)), vector_of(s)) + e - shift, p);
    };

    Columns columns;
    const Index block_batch = p.down * LOADS;
    Share share = {blockIdx.y * block_batch + depth, p.down, gridDim.y * block_batch, live ? p.rows.count : 0};
    if constexpr (EXACT) share = {0, 1, 0, LOADS};
    reduce_rows(columns, inputs, top_of, position_of, share, p);

    const Destination<Op::Output> outputs = {OUTPUT_POINTERS};
    if constexpr (ALONE) {  // no other thread has a share of these columns
        UNROLL
        for (int s = 0; s < SPREAD; ++s) {
            // Repeated vectors are written too: a test here would draw their loads behind it, to be awaited in turn.
            Op::Output results[WIDTH];
            UNROLL
            for (int e = 0; e < WIDTH; ++e) results[e] = to_output(columns[s][e], p);
            const auto at = p.columns(vector_of(s));
            if constexpr (SHIFTS) {
                if (at[ALONG_RUN] + WIDTH > p.run) {
                    UNROLL
                    for (int e = 0; e < WIDTH - 1; ++e)
                        if (at[ALONG_RUN] + e < p.run)
                            outputs.write<1>(at[OUTPUT] + Offset(e * p.output_step), 0,
                                             [&](int) { return results[e]; });
                    continue;
                }
            }
            if (BACKWARDS)
                outputs.write<WIDTH>(at[OUTPUT] - (WIDTH - 1), 1, [&](int e) { return results[WIDTH - 1 - e]; });
            else outputs.write<WIDTH>(at[OUTPUT], p.output_step, [&](int e) { return results[e]; });
        }
    } else {
        // Neighbouring lanes take neighbouring slots, to keep off each other's banks.
        Accumulator* slots = shared_memory<Accumulator>();
        const u32 block_columns = block_vectors * WIDTH;
        const auto slot_of = [&](u32 column) { return column % WIDTH * block_vectors + column / WIDTH; };
        if (REALIGNS ? live : depth < p.down) {
            UNROLL
            for (int i = 0; i < SPREAD * WIDTH; ++i) {
                const int column = (i / WIDTH * across + lane) * WIDTH + i % WIDTH - shift;
                if (!REALIGNS || (column >= 0 && along_run + i >= 0))
                    slots[depth * block_columns + slot_of(column)] = columns[i / WIDTH][i % WIDTH];
            }
        }
        fuse_layers(slots, p.down, block_columns);

        const auto part = [&](Index number, Index split) -> Accumulator& {
            return parts[split * Index(p.part_steps[0]) + number * Index(p.part_steps[1])];
        };
        // Calls visit(column, number, at) for the block's columns; `at` is the place of the column's vector.
        const auto for_each_column = [&](auto visit) {
            NO_UNROLL
            for (u32 column = threadIdx.x; column < owned_vectors * WIDTH; column += blockDim.x) {
                const Index vector = block_first + column / WIDTH;
                if (vector >= p.columns.count) break;
                const auto at = p.columns(vector);
                if (!OVERRUNS || at[ALONG_RUN] + column % WIDTH < p.run)
                    visit(column, column_number(at, vector) + column % WIDTH, at);
            }
        };
        const auto write = [&](Index number, Accumulator fused) {
            write_output(outputs, p.kept(number)[OUTPUT], fused, p);
        };
        const auto leave = [&](Index number, Accumulator fused) {
            if (p.leaves_parts) part(number, blockIdx.y) = fused;
            else write(number, fused);
        };
        if constexpr (REALIGNS || !FUSES_FOLDS) {
            for_each_column([&](u32 column, Index number, auto at) {
                Accumulator fused = slots[slot_of(column)];
                if (REALIGNS && blockIdx.y == 0)
                    fused = with_end_rows(fused, (inputs + at).along(column % WIDTH), folded_position(number, p), p);
                if (FUSES_FOLDS) slots[slot_of(column)] = fused;
                else if (FOLDS || CLOSES) part(number, blockIdx.y) = fused;
                else leave(number, fused);
            });
        }
        if constexpr (FUSES_FOLDS) {
            if (REALIGNS) __syncthreads();
            fuse_folds(block_first, [&](u32 column) { return slots[slot_of(column)]; }, leave, p);
        }
        if constexpr (CLOSES) {
            __syncthreads();
            if (!__syncthreads_or(threadIdx.x == 0 && arrive(counters + blockIdx.x * p.counter_step, gridDim.y)))
                return;
            for_each_column([&](u32, Index number, auto) {
                const auto of_split = [&](Offset split) { return part(number, split); };
                write(number, fuse_stored<Op, CLOSING_LOADS>(0, 1, gridDim.y, of_split));
            });
        }
    }
}
