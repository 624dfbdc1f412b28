// Many lines that share their offsets. A block copies a tile of whole lines to shared memory, where it also keeps the
// offsets and any index and weights for all of its tiles. ACROSS lanes take one set in different columns, and so agree
// on its length. DOWN such *teams* share its items, or all of the warp's if it is long. Results pass through shared
// memory, into the order of their array.
#include "segments/sets.cuh"
#if NORMALISES
#include "segments/exponential.cuh"
#endif

constexpr u32 CREW = ACROSS * DOWN, DROPPED = 0xffff;

template <class Item> INLINE Item* shared_at(u32 byte) { return reinterpret_cast<Item*>(shared_memory<u8>() + byte); }

INLINE u32 row_size(const Params& p) { return HAS_ROWS ? p.row.count : 1; }

struct Lists {
    u16 *bounds, *sources;
    T* factors;

    // Every block sees all of them, and so knows before it writes whether any is bad.
    template <class W = Weight> INLINE bool fetch(const Cuts& cuts, const W* weights, const Params& p) const {
        bool is_bad = false;
        _Pragma("unroll 4")
        for (u32 set = threadIdx.x; set <= p.segments; set += blockDim.x) {
            const Bound opened = cuts.fetch_bound(set), closed = cuts.fetch_bound(min(Index(set + 1), p.segments));
            is_bad |= !cuts.is_inside(opened) | (opened > closed);
            bounds[set] = cuts.inside(opened);
        }
        if constexpr (INDEXED || WEIGHTED) {
            const u32 first = cuts.bound(0), end = cuts.bound(p.segments);
            _Pragma("unroll 4")
            for (u32 item = threadIdx.x; item < p.items; item += blockDim.x) {
                if constexpr (INDEXED) {
                    const Pick given = cuts.fetch_pick(item);
                    const Index source = first <= item && item < end ? cuts.resolve(given) : 0;
                    is_bad |= source == NOWHERE;
                    sources[item] = source;
                }
                if constexpr (WEIGHTED)
                    factors[item] = convert<If<WEIGHTED, T, W>>(weights[Offset(item) * Offset(p.weight_stride)]);
            }
        }
        if (is_bad) cuts.faults.report();
        return !__syncthreads_or(is_bad && cuts.faults.token);
    }
};

// A lane's columns: where their first items lie in the tile, and the slots of their first results.
struct Columns {
    const Element* values[WIDTH];
    u32 slots[WIDTH];
    bool exist[WIDTH];
};

// N of a lane's items. If it is Ragged, only the first `left` exist.
template <int N, u32 Down, bool Ragged> struct Batch {
    u32 first, sources[N];
    int left;
    Lists lists;
    const Params& p;

    INLINE Batch(u32 first, int left, Lists lists, const Params& p) : first(first), left(left), lists(lists), p(p) {
        UNROLL
        for (int k = 0; k < N; ++k) sources[k] = !INDEXED ? item(k) : holds(k) ? lists.sources[item(k)] : 0;
    }

    INLINE u32 item(int k) const { return first + k * Down; }
    INLINE bool holds(int k) const { return !Ragged || k < left; }
    INLINE bool keeps(int k) const { return holds(k) && (!DROPS || sources[k] != DROPPED); }

    template <class E> INLINE T value(const E* column, int k) const {
        const E element = keeps(k) ? column[int(sources[k]) * (PACKED_ITEMS ? 1 : int(p.item_stride))] : E{};
        if constexpr (WEIGHTED) return convert<If<WEIGHTED, T, E>>(element) * lists.factors[holds(k) ? item(k) : 0];
        else return convert<T>(element);
    }

    template <bool OnlyBatch> INLINE void reduce(const Columns& columns, Sets<WIDTH>& sets) const {
        const auto is_kept = [&](int k) { return keeps(k); };
        const auto position = [&](int k) {
            return POSITIONS_ARE_PICKS ? lists.sources[holds(k) ? item(k) : 0] : item(k);
        };
        const auto value_at = [&](int k, int e) { return value(columns.values[e], k); };
        sets.template take<N, Ragged, DROPS, OnlyBatch>(value_at, is_kept, position);
    }

    template <class Set> INLINE void normalise(const Columns& columns, const Set* of_set, Element* slots) const {
        UNROLL
        for (int e = 0; e < WIDTH; ++e) {
            Element shares[N];  // a load cannot pass a store, so all come first
            UNROLL
            for (int k = 0; k < N; ++k) shares[k] = convert<Element>(of_set[e](value(columns.values[e], k)));
            UNROLL
            for (int k = 0; k < N; ++k)
                if (holds(k) && columns.exist[e]) slots[columns.slots[e] + item(k) * row_size(p)] = shares[k];
        }
    }
};

// A lane's share of a set: every Down-th item. The whole warp takes the same batches.
template <u32 Down> struct Share {
    u32 first, count, least, most;

    INLINE Share(u32 start, u32 length, u32 member)
        : first(start + member), count((length + Down - 1 - member) / Down) {
        least = ACROSS == WARP ? count : ~warp_max(~count);
        most = ACROSS == WARP ? count : warp_max(count);
    }

    // Calls visit(batch, whether it is the only one).
    template <int N = 2, class Visit> INLINE void cover(Lists lists, const Params& p, Visit visit) const {
        if constexpr (N <= BATCH) {
            if (most <= N) visit(Batch<N, Down, true>(first, count, lists, p), Constant<true>{});
            else cover<2 * N>(lists, p, visit);
        } else {
            u32 done = 0;
            NO_UNROLL
            for (; done + BATCH <= least; done += BATCH)
                visit(Batch<BATCH, Down, false>(first + done * Down, BATCH, lists, p), Constant<false>{});
            NO_UNROLL
            for (; done < most; done += BATCH)
                visit(Batch<BATCH, Down, true>(first + done * Down, count - done, lists, p), Constant<false>{});
        }
    }
};

// The block calls visit(line, along) for `count` places in each of its lines. A thread keeps to one place if it can.
template <class Visit> INLINE void for_each_place(u32 lines, Divisor count, Visit visit) {
    const u32 first_line = count.quotient(threadIdx.x), at_once = max(u32(count.quotient(blockDim.x)), 1u);
    if (first_line >= at_once) return;
    NO_UNROLL
    for (u32 along = threadIdx.x - first_line * u32(count.value); along < count.value; along += blockDim.x) {
        _Pragma("unroll 4")
        for (u32 line = first_line; line < lines; line += at_once) visit(line, along);
    }
}

INLINE Offset lowest_of(Index line, const Params& p) { return p.lines(line)[INPUT] - Offset(p.below); }

// A line that is copied on its own lies so far past its place in the tile, where it is as misaligned as in x.
INLINE u32 skew_of(const Element* x, Index first, u32 line, const Params& p) {
    constexpr int CHUNK = 16 / sizeof(Element);
    if constexpr (PIECE >= 0) return 0;
    else return -(elements_to_boundary<CHUNK>(x + lowest_of(first + line, p)) + line * u32(p.pitch)) % CHUNK;
}

// Gives where the first line's first item will lie, but for its skew.
template <int Piece = PIECE>
INLINE const Element* start_tile(const Element* x, Index first, u32 lines, const Params& p) {
    Element* tile = shared_at<Element>(p.values_at);
    if constexpr (Piece == 0) {
        return start_staging(x + lowest_of(first, p), (lines - 1) * p.pitch + p.span, p.values_at) + p.below;
    } else if constexpr (Piece < 0) {
        NO_UNROLL
        for (u32 line = threadIdx.x / WARP; line < lines; line += blockDim.x / WARP)
            start_run(tile + (line * u32(p.pitch) + skew_of(x, first, line, p)), x + lowest_of(first + line, p), p.span,
                      {lane_in_warp(), WARP});
    } else {
        for_each_place(lines, p.pieces, [&](u32 line, u32 piece) {
            start_copy<Piece>(tile + (line * u32(p.pitch) + piece * Piece),
                              x + (lowest_of(first + line, p) + Offset(piece * Piece)));
        });
    }
    return tile + p.below;
}

template <class Result> INLINE void flush(Result* to, const Result* slots, Index first, u32 lines, const Params& p) {
    if (PACKED_RESULTS) return unstage(to + first * p.per_line.value, slots, lines * p.per_line.value);
    for_each_place(lines, p.per_line, [&](u32 line, u32 along) {
        to[p.lines(first + line)[OUTPUT] + p.places(along)[0]] = slots[line * u32(p.result_pitch) + along];
    });
}

// Calls use(a result's array, its slots in shared memory, what the sets give it).
template <int Width, class Use> INLINE void for_each_result(Outputs outputs, const Sets<Width>& sets, Use use) {
    u32 at = outputs.p.results_at;
    outputs.for_each_result(sets, [&](auto* result, auto values) {
        use(result, shared_at<decltype(values[0])>(at), values);
        at += outputs.p.result_slots * sizeof(*result);
    });
}

struct Run {
    u32 set, start, length;
};

// Down teams reduce a set, and leave what comes of it in the slots of the results. The whole warp must call this.
template <u32 Down> INLINE void take(Run run, bool exists, const Columns& columns, Lists lists, Outputs outputs) {
    const Params& p = outputs.p;
    const u32 member = lane_in_warp() / ACROSS % Down;
    const Share<Down> share(run.start, run.length, member);
    Sets<WIDTH> sets = Sets<WIDTH>::null_accumulator();
    if (share.most)
        share.cover(lists, p, [&](auto batch, auto only) { batch.template reduce<only.VALUE>(columns, sets); });
    if constexpr (Down > 1) sets = warp_reduce<Sets<WIDTH>, NORMALISES>(sets, Down, ACROSS);
    if (!DROPS) sets.count = run.length;
#if NORMALISES
    Shares of_set[WIDTH];
    UNROLL
    for (int e = 0; e < WIDTH; ++e) of_set[e] = Shares::of(sets.of[e]);
    share.cover(lists, p,
                [&](auto batch, auto) { batch.normalise(columns, of_set, shared_at<Element>(p.results_at)); });
#else
    for_each_result(outputs, sets, [&](auto*, auto* slots, auto values) {
        UNROLL
        for (int e = 0; e < WIDTH; ++e)
            if (exists && member == 0 && columns.exist[e]) slots[columns.slots[e] + run.set * row_size(p)] = values[e];
    });
#endif
}

SEGMENT_KERNEL {
    if (IS_SKIPPED) return;
    if (p.checked_before && FAULTS.seen_before_launch()) return;
    const Outputs outputs = OUTPUTS;
    const Lists lists = {shared_at<u16>(p.bounds_at), shared_at<u16>(p.sources_at), shared_at<T>(p.factors_at)};
    const auto lines_from = [&](Index first) { return u32(min(p.lines.count - first, p.lines_per_tile)); };
    const Index step = gridDim.x * p.lines_per_tile;
    Index first = blockIdx.x * p.lines_per_tile;
    const Element* tile = start_tile(x, first, lines_from(first), p);
    if (!lists.fetch(CUTS, weights, p)) return finish_copies();
#if NORMALISES
    Element* shares = shared_at<Element>(p.results_at);
    for (u32 slot = threadIdx.x; slot < p.result_slots; slot += blockDim.x) shares[slot] = {};  // for items in no set
#endif

    // The warps take p.strips strips of the columns, and those of a strip take turns at the sets.
    const u32 lane = lane_in_warp(), warp = threadIdx.x / WARP, turn = p.strips.quotient(warp);
    const u32 first_column = (warp - turn * u32(p.strips.value)) * ACROSS * WIDTH + lane % ACROSS;
    NO_UNROLL
    for (; first < p.lines.count; first += step) {
        const u32 lines = lines_from(first);
        Columns columns;
        UNROLL
        for (int e = 0; e < WIDTH; ++e) {
            columns.exist[e] = first_column + e * ACROSS < lines * row_size(p);
            const u32 column = columns.exist[e] ? first_column + e * ACROSS : 0;
            const auto at = p.columns(column);
            columns.values[e] = tile + at[INPUT] + skew_of(x, first, column / row_size(p), p);
            columns.slots[e] = at[OUTPUT];
        }
        finish_copies();
        NO_UNROLL
        for (u32 lowest = turn * (WARP / CREW); lowest < p.segments; lowest += p.sets_per_round) {
            const u32 set = lowest + lane / CREW, last = p.segments;
            const u32 start = lists.bounds[min(set, last)], end = lists.bounds[min(set + 1, last)];
            const u32 length = max(start, end) - start;
            const bool is_long = CREW < WARP && length > LONG_SHARE * DOWN;
            take<DOWN>({set, start, is_long ? 0 : length}, set < last && !is_long, columns, lists, outputs);
            if constexpr (CREW < WARP) {
                NO_UNROLL
                for (u32 waiting = ballot(is_long && lane % CREW == 0); waiting; waiting &= waiting - 1) {
                    const Run run = shuffle_from(Run{set, start, length}, __ffs(waiting) - 1);
                    take<WARP / ACROSS>(run, true, columns, lists, outputs);
                }
            }
        }
        __syncthreads();
        if (first + step < p.lines.count) tile = start_tile(x, first + step, lines_from(first + step), p);
#if NORMALISES
        flush(static_cast<Element*>(result0), shares, first, lines, p);
#else
        for_each_result(outputs, Sets<1>::null_accumulator(),
                        [&](auto* result, auto* slots, auto) { flush(result, slots, first, lines, p); });
#endif
    }
}
