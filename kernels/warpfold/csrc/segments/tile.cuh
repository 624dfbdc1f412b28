// A block is one warp here, which lets the compiler keep what the warp shares in uniform registers.
//
// Its tile in shared memory holds up to ROWS items of its strip. Loads are wide and all in flight at once, wherever
// the segments end, and the instruction then takes batches that start and end where the segments do.
#pragma once
#include "segments/path.cuh"

// How a tile is copied: as one piece of memory; in pieces of rows; or an element at a time, down the columns.
enum Copying { FLAT, BY_ROWS, BY_COLUMNS };
constexpr int PER_VECTOR = 16 / sizeof(Element);

struct alignas(16) Room {
    Element values[ROWS * (PITCH ? PITCH : STRIP) + PER_VECTOR];
    Index bounds[WINDOW + 1];
    u16 put_off[WINDOW];
    Index sources[INDEXED ? ROWS : 1];
    If<WEIGHTED, T, u32> weights[WEIGHTED ? ROWS : 1];
};
static_assert(sizeof(Room) <= ROOM_BYTES);

// The rows of a tile that a lane takes: `count` of them, `step` apart.
struct Share {
    u32 first, count, step;
};

// Some of a tile's rows, and the team of lanes that shares them.
struct Piece {
    u32 start, length, log2_lanes;

    INLINE u32 member() const { return lane_in_warp() / ACROSS & ((1u << log2_lanes) - 1); }

    // In runs of `run` rows, which divides the length.
    INLINE Share share(u32 run = 1) const {
        const u32 lanes = 1u << log2_lanes;
        return {start + member() * run, (length / run + lanes - 1 - member()) >> log2_lanes, lanes * run};
    }
};

struct Tile {
    const Element* x;
    const Weight* weights;
    const Cuts& cuts;
    const Task& task;
    const Params& p;
    Room& room = *shared_memory<Room>();
    Element* values = room.values;
    Index first_item = 0;
    u32 rows = 0;

    INLINE u32 pitch() const { return PITCH ? PITCH : p.row.count; }
    // Lanes past the strip's end repeat its first columns, and write nothing.
    INLINE bool has_columns() const { return ACROSS == 1 || lane_in_warp() % ACROSS * WIDTH < task.columns; }
    INLINE u32 own_column() const { return ACROSS > 1 && has_columns() ? lane_in_warp() % ACROSS * WIDTH : 0; }
    INLINE Element* own(u32 row) const { return values + (row * pitch() + own_column()); }

    INLINE void stage(Index first, u32 count) {
        first_item = first, rows = count;
        if (!count) return;
        __syncwarp();
        if constexpr (INDEXED) {
            fetch_list(
                room.sources, [&](Index item) { return cuts.fetch_pick(item); },
                [&](Pick pick) { return cuts.resolve(pick); });
            __syncwarp();
        }
        if constexpr (COPYING == FLAT) {
            const Element* from = x + (task.line[INPUT] + Offset(first * pitch()));
            values = room.values + (PER_VECTOR - elements_to_boundary<PER_VECTOR>(from)) % PER_VECTOR;
            copy_flat(values, from, [](Element* to, const Element* from) { start_copy<PER_VECTOR>(to, from); });
        } else {
            stage_pieces();
        }
        stage_weights();
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.wait_all;" ::: "memory");
#endif
        __syncwarp();
    }

    // Copies the tile to its place in an array of x's shape.
    INLINE void flush(Element* result) const {
        __syncwarp();
        if constexpr (COPYING == FLAT) {
            Element* to = result + (task.line[OUTPUT] + Offset(first_item * pitch()));
            if (elements_to_boundary<PER_VECTOR>(to) == elements_to_boundary<PER_VECTOR>(values))
                copy_flat(to, values, [](Element* to, const Element* from) { store(to, load<PER_VECTOR>(from)); });
            else
                for (u32 at = lane_in_warp(); at < rows * pitch(); at += WARP) to[at] = values[at];
        } else {
            _Pragma("unroll 8")
            for (int i = 0; i < PIECES; ++i) {
                const Transfer piece = piece_at(i);
                const Offset row = Offset(first_item + piece.row) * Offset(p.output_stride);
                if (piece.exists)
                    store(result + (task.column(p, piece.column)[OUTPUT] + row), load<COPY>(piece.staged));
            }
        }
    }

    // Takes this lane's share of a piece into its sets.
    INLINE void take(Sets<WIDTH>& sets, Piece piece) const {
        if constexpr (COPYING == FLAT && PITCH == 1 && PER_VECTOR > 1) {
            // A lone column is read a vector at a time, by a team that can take each loose end in one step.
            if (1u << piece.log2_lanes >= PER_VECTOR) {
                const u32 head = min(piece.length, elements_to_boundary<PER_VECTOR>(values + piece.start));
                const u32 body = (piece.length - head) / PER_VECTOR * PER_VECTOR, own = piece.start + piece.member();
                if (piece.member() < head) take_batch<1, false>(sets, {own, 1, 1});
                take_runs<PER_VECTOR>(sets, Piece{piece.start + head, body, piece.log2_lanes}.share(PER_VECTOR));
                if (head + body + piece.member() < piece.length) take_batch<1, false>(sets, {own + head + body, 1, 1});
                return;
            }
        }
        take_runs<1>(sets, piece.share());
    }

    // In the largest batches that fit.
    template <int Run> INLINE void take_runs(Sets<WIDTH>& sets, Share share) const {
        constexpr int MOST = Run == 1 ? BATCH : Run < 8 ? 4 : 32 / Run;
        NO_UNROLL
        for (; share.count >= MOST; share.count -= MOST, share.first += MOST * share.step)
            take_batch<MOST * Run, false, Run>(sets, share);
        if (!share.count) return;
        for_each_constant<4>([&](auto level) {
            constexpr int N = MOST >> (decltype(level)::VALUE + 1);
            if constexpr (N > 0) {
                if (!(share.count & N)) return;
                take_batch<N * Run, false, Run>(sets, share);
                share.first += N * share.step;
            }
        });
    }

    // Up to FEW rows are one batch, which spares the instruction any merging.
    static constexpr int FEW = 4;
    INLINE void take_few(Sets<WIDTH>& sets, Share share) const {
        if (!share.count) return;
        if (share.count == 4) take_batch<4, true>(sets, share);
        else if (share.count == 1) take_batch<1, true>(sets, share);
        else if (share.count == 2) take_batch<2, true>(sets, share);
        else take_batch<3, true>(sets, share);
    }

    template <int N, bool OnlyBatch, int Run = 1> INLINE void take_batch(Sets<WIDTH>& sets, Share share) const {
        const auto row = [&](u32 k) { return share.first + k / Run * share.step + k % Run; };
        if constexpr (DROPS) {
            if (tree<N>([&](int k) { return room.sources[row(k)] == NOWHERE; }, [](bool a, bool b) { return a | b; })) {
                if constexpr (N > 1) {
                    NO_UNROLL
                    for (u32 k = 0; k < N; ++k) take_batch<1, false>(sets, {row(k), 1, 1});
                }
                return;
            }
        }
        Vector<Element, WIDTH * Run> vectors[N / Run];
        const Element* from = own(share.first);
        UNROLL
        for (int k = 0; k < N / Run; ++k) vectors[k] = load<WIDTH * Run>(from + k * (share.step * pitch()));
        const auto position = [&](u32 k) { return POSITIONS_ARE_PICKS ? room.sources[row(k)] : first_item + row(k); };
        for_each_constant<WIDTH>([&](auto column) {
            constexpr int e = decltype(column)::VALUE;
            T batch[N];
            UNROLL
            for (int k = 0; k < N; ++k) batch[k] = weighted(vectors[k / Run][k % Run + e], row(k));
            Op::reduce(sets.of[e], batch, positions<true, OnlyBatch>(position));
        });
        sets.count += N;
    }

    // Templates, since only weighted types need to multiply.
    template <class E> INLINE T weighted(E element, u32 row) const {
        if constexpr (WEIGHTED) return convert<If<WEIGHTED, T, E>>(element) * room.weights[row];
        else return convert<T>(element);
    }

    template <class W = Weight> INLINE void stage_weights() const {
        if constexpr (WEIGHTED) {
            const auto fetch = [&](Index item) { return weights[Offset(item) * Offset(p.weight_stride)]; };
            fetch_list(room.weights, fetch, [](W weight) { return convert<T>(weight); });
        }
    }

    // list[row] = use(fetch(its item)), with all of the loads ahead of their use.
    template <class Entry, class Fetch, class Use> INLINE void fetch_list(Entry* list, Fetch fetch, Use use) const {
        constexpr int EACH = (ROWS + WARP - 1) / WARP;
        decltype(fetch(0)) fetched[EACH];
        UNROLL
        for (int i = 0; i < EACH; ++i) fetched[i] = fetch(first_item + min(i * WARP + lane_in_warp(), rows - 1));
        UNROLL
        for (int i = 0; i < EACH; ++i)
            if (i * WARP + lane_in_warp() < rows) list[i * WARP + lane_in_warp()] = use(fetched[i]);
    }

    // Both sides lie equally far from a 16-byte boundary. No byte outside them is touched.
    template <class CopyVector> INLINE void copy_flat(Element* to, const Element* from, CopyVector copy_vector) const {
        const u32 count = rows * pitch(), head = min(count, elements_to_boundary<PER_VECTOR>(from));
        const u32 vectors = (count - head) / PER_VECTOR, body = vectors * PER_VECTOR;
        const u32 own_first = head + lane_in_warp() * PER_VECTOR;
        UNROLL
        for (int first = 0; first < ROWS * STRIP / PER_VECTOR; first += WARP)
            if (first + lane_in_warp() < vectors)
                copy_vector(to + own_first + first * PER_VECTOR, from + own_first + first * PER_VECTOR);
        if (lane_in_warp() < count - body) {
            const u32 at = lane_in_warp() < head ? lane_in_warp() : lane_in_warp() + body;
            to[at] = from[at];
        }
    }

    // A lane copies PIECES pieces of COPY elements. Neighbouring lanes take neighbours in memory.
    static constexpr int PER_ROW = STRIP / COPY, PIECES = ROWS * PER_ROW / WARP;

    struct Transfer {
        u32 row, column;
        bool exists;
        Element* staged;
    };

    INLINE Transfer piece_at(int i) const {
        const u32 lane = lane_in_warp(), number = i * WARP + lane;
        const u32 row = COPYING == BY_ROWS ? i * (WARP / PER_ROW) + lane / PER_ROW : number % ROWS;
        const u32 column = COPYING == BY_ROWS ? lane % PER_ROW * COPY : number / ROWS;
        return {row, column, row < rows && column < task.columns, values + (row * pitch() + column)};
    }

    INLINE void stage_pieces() const {
        // Pieces too small to be copied asynchronously go through registers, many at a time.
        constexpr bool IS_SMALL = COPY * sizeof(Element) < 4;
        constexpr int AT_ONCE = PIECES < 16 ? PIECES : 16;
        NO_UNROLL
        for (int first = 0; first < PIECES; first += AT_ONCE) {
            if (COPYING == BY_ROWS && u32(first * (WARP / PER_ROW)) >= rows) break;
            Vector<Element, COPY> held[AT_ONCE] = {};
            UNROLL
            for (int i = 0; i < AT_ONCE; ++i) {
                const Transfer piece = piece_at(first + i);
                const Index source = INDEXED ? room.sources[min(piece.row, rows - 1)] : first_item + piece.row;
                const Element* from = x + (task.column(p, piece.column)[INPUT] + Offset(source * p.item_stride));
                if (!piece.exists || (INDEXED && source == NOWHERE)) continue;
                if constexpr (IS_SMALL) held[i] = load<COPY>(from);
                else start_copy<COPY>(piece.staged, from);
            }
            UNROLL
            for (int i = 0; i < AT_ONCE * IS_SMALL; ++i) store(piece_at(first + i).staged, held[i]);
        }
    }
};
