// A block is one warp here, which lets the compiler keep what the warp shares in uniform registers.
//
// Its tile in shared memory holds up to ROWS items of its strip, wherever the segments end.
#pragma once
#include "segments/copying.cuh"

// A batch of narrow rows may be read past the tile's end, which saves a test for each load.
constexpr int SPARE_ROWS = ACROSS == 1 ? MOST_SHORT : 0;

// Rows that an index picks are each misaligned in a way of their own.
constexpr bool ROWS_SHIFT = INDEXED && COPYING == WHOLE_WORDS;

struct alignas(16) Room {
    Element values[(ROWS + SPARE_ROWS) * MOST_PITCH + 2 * PER_VECTOR];
    alignas(16) u8 passing[PASSING_ITEM_BYTES ? PASSING_ITEM_BYTES * WARP * WIDTH : 1];
    Index bounds[WINDOW + WARP];
    u16 put_off[MOST_PUT_OFF];
    Index sources[INDEXED ? ROWS : 1];
    If<WEIGHTED, T, u32> weights[WEIGHTED ? ROWS : 1];
    u8 shifts[ROWS_SHIFT ? ROWS : 1];
};
static_assert(sizeof(Room) <= ROOM_BYTES);

// The compiler would work this address out again at each use, from a special register, unless it cannot see how.
INLINE Room* own_room() {
#ifdef __CUDA_ARCH__
    return static_cast<Room*>(
        __cvta_shared_to_generic(shuffle_from(u32(__cvta_generic_to_shared(shared_memory<Room>())), 0)));
#else
    return shared_memory<Room>();
#endif
}

// Interleaved columns of a row, a register each.
struct Separate {
    Vector<Element, (PER_VECTOR > 4 ? PER_VECTOR / 4 : 1)> of[WIDTH];

    INLINE Element operator[](int e) const { return of[e][0]; }
    INLINE void set(int e, Element value) {
        of[e] = of[e].of([&](int i) { return i ? Element{} : value; });
    }
};

// A lane's columns of Run rows.
template <int Run> using Columns = If<INTERLEAVED, Separate, Vector<Element, WIDTH * Run>>;

struct Tile {
    const Element* x;
    const Weight* weights;
    const Cuts& cuts;
    const Task& task;
    const Params& p;
    Room& room = *own_room();
    Element* values = room.values;
    Index origin = 0;        // the item of row 0
    u32 skew = 0, rows = 0;  // it holds the rows from `skew` on, and below `rows`

    INLINE u32 pitch() const { return PITCH ? PITCH : p.pitch; }
    // Past the strip's end, a lane takes whatever lies there, and writes nothing.
    INLINE bool has(int e) const { return ACROSS == 1 || own_column(INTERLEAVED ? e : 0) < task.columns; }
    INLINE Element* own(u32 row, u32 further = 0) const {
        return values + (row * pitch() + own_column(0)) + further * pitch() +
               (ROWS_SHIFT ? room.shifts[row + further] : 0);
    }

    // From `own`. A user's instruction may trust its values, so past the strip's end it gets the first lane's.
    INLINE int distance(int e) const { return USERS_OP && !has(e) ? -int(own_column(0)) : e * ACROSS; }

    template <int Run> INLINE Columns<Run> columns_at(const Element* own) const {
        Columns<Run> columns = {};
        // What lies past the strip's end is another lane's to write, in a softmax.
        if constexpr (INTERLEAVED) {
            UNROLL
            for (int e = 0; e < WIDTH; ++e)
                if (!NORMALISES || has(e)) columns.set(e, own[distance(e)]);
        } else {
            if (!NORMALISES || has(0)) columns = load<WIDTH * Run>(own + distance(0));
        }
        return columns;
    }

    template <int Run, class Value> INLINE void put_columns(Element* own, bool exists, Value value) const {
        if constexpr (INTERLEAVED) {
            UNROLL
            for (int e = 0; e < WIDTH; ++e) {
                const Element one = value(e);
                if (exists && has(e)) own[e * ACROSS] = one;
            }
        } else {
            const auto all = Vector<Element, WIDTH * Run>::of(value);
            if (exists && has(0)) store(own, all);
        }
    }

    INLINE Index end() const { return origin + rows; }
    INLINE Index position(u32 row) const {
        return POSITIONS_ARE_PICKS ? room.sources[min(row, rows - 1)] : origin + row;
    }
    INLINE const Element* flat(Index item) const { return x + (task.line[INPUT] + Offset(item * pitch())); }

    // How many rows before this item a run would start, if runs are to lie at 16-byte boundaries.
    INLINE u32 skew_at(Index item) const {
        if constexpr (COPYING != FLAT || RUN == 1) return 0;
        constexpr u32 EVEN = WIDTH & -WIDTH, ODD = WIDTH / EVEN;  // an odd number's cube is its inverse, modulo 16
        return past_boundary(flat(item)) / EVEN * (ODD * ODD * ODD) % RUN;
    }

    // Where a tile that starts at this item must end.
    INLINE Index reach(Index item) const { return item + (ROWS - skew_at(item)); }

    // As many of these items as fit.
    INLINE void stage(Index first, Index end) {
        skew = skew_at(first), origin = first - skew, rows = min(end - origin, Index(ROWS));
        if (first == end && !ROWS_SHIFT) return;
        __syncwarp();
        if (first == end) {  // lanes that have no row read the first
            room.shifts[0] = 0;
            return __syncwarp();
        }
        if constexpr (INDEXED) {
            fetch_list(
                room.sources, [&](Index item) { return cuts.fetch_pick(item); },
                [&](Pick pick) { return cuts.resolve(pick); });
            __syncwarp();
        }
        if constexpr (COPYING == FLAT) {
            const Element* from = flat(first);
            if (RUN == 1) values = room.values + past_boundary(from);
            copy_flat(values + skew * pitch(), from, from, (rows - skew) * pitch(),
                      [](Element* to, const Element* from) { start_copy<PER_VECTOR>(to, from); });
        } else if constexpr (ROWS_SHIFT) {
            start_covering(values, x, rows, task.columns, p, [&](u32 row) {
                const Index source = room.sources[row];
                const Offset from = task.column(p, 0)[INPUT] + Offset(source * p.item_stride);
                const u32 past = room.shifts[row] = past_boundary(x + from);
                return Covered{from, row * pitch() + past, past, source != NOWHERE};
            });
        } else if constexpr (COPYING == WHOLE_WORDS) {
            const Offset from = task.column(p, 0)[INPUT] + Offset(first * p.item_stride);
            const u32 past = past_boundary(x + from);
            values = room.values + past;
            start_covering(values, x, rows, task.columns, p, [&](u32 row) {
                return Covered{from + Offset(row) * Offset(p.item_stride), row * pitch(),
                               (past + row * pitch()) % PER_VECTOR};
            });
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
            Element* to = result + (task.line[OUTPUT] + Offset((origin + skew) * pitch()));
            const Element* from = values + skew * pitch();
            const u32 count = (rows - skew) * pitch();
            if (past_boundary(to) == past_boundary(from))
                copy_flat(to, from, to, count,
                          [](Element* to, const Element* from) { store(to, load<PER_VECTOR>(from)); });
            else
                for (u32 at = lane_in_warp(); at < count; at += WARP) to[at] = from[at];
        } else {
            NO_UNROLL
            for (int round = 0; round < Piece::rounds(rows); ++round) {
                UNROLL
                for (int i = 0; i < Piece::AT_ONCE; ++i) {
                    const Piece piece(round, i);
                    const Offset row = Offset(origin + piece.row) * Offset(p.output_stride);
                    if (holds(piece))
                        store(result + (task.column(p, piece.column)[OUTPUT] + row), load<COPY>(place(piece)));
                }
            }
        }
    }

    // Templates, since only weighted types need to multiply.
    template <class E> INLINE T weighted(E element, u32 row, bool exists) const {
        if constexpr (WEIGHTED) return convert<If<WEIGHTED, T, E>>(element) * room.weights[exists ? row : 0];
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
        for (int i = 0; i < EACH; ++i) fetched[i] = fetch(origin + min(i * WARP + lane_in_warp(), rows - 1));
        UNROLL
        for (int i = 0; i < EACH; ++i)
            if (i * WARP + lane_in_warp() < rows) list[i * WARP + lane_in_warp()] = use(fetched[i]);
    }

    INLINE bool holds(Piece piece) const { return piece.row < rows && piece.column < task.columns; }
    INLINE Element* place(Piece piece) const { return values + (piece.row * pitch() + piece.column); }

    INLINE void stage_pieces() const {
        // Pieces too small to be copied asynchronously go through registers.
        constexpr bool IS_SMALL = COPY * sizeof(Element) < 4;
        NO_UNROLL
        for (int round = 0; round < Piece::rounds(rows); ++round) {
            Vector<Element, COPY> held[Piece::AT_ONCE] = {};
            UNROLL
            for (int i = 0; i < Piece::AT_ONCE; ++i) {
                const Piece piece(round, i);
                const Index source = INDEXED ? room.sources[min(piece.row, rows - 1)] : origin + piece.row;
                const Element* from = x + (task.column(p, piece.column)[INPUT] + Offset(source * p.item_stride));
                if (!holds(piece) || (INDEXED && source == NOWHERE)) continue;
                if constexpr (IS_SMALL) held[i] = load<COPY>(from);
                else start_copy<COPY>(place(piece), from);
            }
            UNROLL
            for (int i = 0; i < Piece::AT_ONCE * IS_SMALL; ++i) store(place(Piece(round, i)), held[i]);
        }
    }
};
