// A block is one warp here, which lets the compiler keep what the warp shares in uniform registers.
//
// Its tile in shared memory holds up to ROWS items of its strip. Loads are wide and all in flight at once, wherever
// the segments end, and the instruction then takes batches that start and end where the segments do.
#pragma once
#include "segments/path.cuh"

// How a tile is copied: as one piece of memory; in pieces of rows; or an element at a time, down the columns.
enum Copying { FLAT, BY_ROWS, BY_COLUMNS };
constexpr int PER_VECTOR = 16 / sizeof(Element);

constexpr int largest_divisor(int number, int most) { return number % most ? largest_divisor(number, most - 1) : most; }

// A batch of narrow rows may be read past the tile's end, which saves a test for each load.
constexpr int SPARE_ROWS = ACROSS == 1 ? BATCH : 0;

struct alignas(16) Room {
    Element values[(ROWS + SPARE_ROWS) * (PITCH ? PITCH : STRIP) + PER_VECTOR];
    alignas(16) u8 passing[TRANSPOSES ? TRANSPOSES * WARP * WIDTH : 1];
    Index bounds[WINDOW + DOWN];  // teams with no segment look past the last
    u16 put_off[MOST_PUT_OFF];
    Index sources[INDEXED ? ROWS : 1];
    If<WEIGHTED, T, u32> weights[WEIGHTED ? ROWS : 1];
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

    INLINE u32 pitch() const { return PITCH ? PITCH : p.row.count; }
    // Lanes past the strip's end repeat its first columns, and write nothing.
    INLINE bool has_columns() const { return ACROSS == 1 || lane_in_warp() % ACROSS * WIDTH < task.columns; }
    INLINE u32 own_column() const { return ACROSS > 1 && has_columns() ? lane_in_warp() % ACROSS * WIDTH : 0; }
    INLINE Element* own(u32 row) const { return values + (row * pitch() + own_column()); }

    INLINE Index end() const { return origin + rows; }
    INLINE Index position(u32 row) const {
        return POSITIONS_ARE_PICKS ? room.sources[min(row, rows - 1)] : origin + row;
    }
    INLINE const Element* flat(Index item) const { return x + (task.line[INPUT] + Offset(item * pitch())); }

    // How many rows before this item a run would start, if runs are to lie at 16-byte boundaries.
    INLINE u32 skew_at(Index item) const {
        if constexpr (COPYING != FLAT || RUN == 1) return 0;
        constexpr u32 EVEN = WIDTH & -WIDTH, ODD = WIDTH / EVEN;  // an odd number's cube is its inverse, modulo 16
        return -elements_to_boundary<PER_VECTOR>(flat(item)) / EVEN * (ODD * ODD * ODD) % RUN;
    }

    // Where a tile that starts at this item must end.
    INLINE Index reach(Index item) const { return item + (ROWS - skew_at(item)); }

    // As many of these items as fit.
    INLINE void stage(Index first, Index end) {
        skew = skew_at(first), origin = first - skew, rows = min(end - origin, Index(ROWS));
        if (first == end) return;
        __syncwarp();
        if constexpr (INDEXED) {
            fetch_list(
                room.sources, [&](Index item) { return cuts.fetch_pick(item); },
                [&](Pick pick) { return cuts.resolve(pick); });
            __syncwarp();
        }
        if constexpr (COPYING == FLAT) {
            const Element* from = flat(first);
            if (RUN == 1) values = room.values + (PER_VECTOR - elements_to_boundary<PER_VECTOR>(from)) % PER_VECTOR;
            copy_flat(values + skew * pitch(), from,
                      [](Element* to, const Element* from) { start_copy<PER_VECTOR>(to, from); });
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
            if (elements_to_boundary<PER_VECTOR>(to) == elements_to_boundary<PER_VECTOR>(from))
                copy_flat(to, from, [](Element* to, const Element* from) { store(to, load<PER_VECTOR>(from)); });
            else
                for (u32 at = lane_in_warp(); at < (rows - skew) * pitch(); at += WARP) to[at] = from[at];
        } else {
            _Pragma("unroll 8")
            for (int i = 0; i < PIECES; ++i) {
                const Transfer piece = piece_at(i);
                const Offset row = Offset(origin + piece.row) * Offset(p.output_stride);
                if (piece.exists)
                    store(result + (task.column(p, piece.column)[OUTPUT] + row), load<COPY>(piece.staged));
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

    // Both sides lie equally far from a 16-byte boundary. No byte outside them is touched.
    template <class CopyVector> INLINE void copy_flat(Element* to, const Element* from, CopyVector copy_vector) const {
        const u32 count = (rows - skew) * pitch(), head = min(count, elements_to_boundary<PER_VECTOR>(from));
        const u32 vectors = (count - head) / PER_VECTOR, body = vectors * PER_VECTOR;
        constexpr int AT_ONCE = 4, ROUND = WARP * PER_VECTOR;
        Element* own_to = to + head + lane_in_warp() * PER_VECTOR;
        const Element* own_from = from + head + lane_in_warp() * PER_VECTOR;
        NO_UNROLL
        for (int left = vectors; left > 0;
             left -= AT_ONCE * WARP, own_to += AT_ONCE * ROUND, own_from += AT_ONCE * ROUND) {
            UNROLL
            for (int i = 0; i < AT_ONCE; ++i)
                if (int(i * WARP + lane_in_warp()) < left) copy_vector(own_to + i * ROUND, own_from + i * ROUND);
        }
        if (lane_in_warp() < count - body) {
            const u32 at = lane_in_warp() < head ? lane_in_warp() : lane_in_warp() + body;
            to[at] = from[at];
        }
    }

    // A lane copies PIECES pieces of COPY elements. Neighbouring lanes take neighbours in memory.
    static constexpr int PER_ROW = STRIP / COPY, PIECES = ROWS * PER_ROW / WARP;
    static_assert(PIECES * WARP == ROWS * PER_ROW);

    struct Transfer {
        u32 row, column;
        bool exists;
        Element* staged;
    };

    INLINE Transfer piece_at(int i) const {
        const u32 lane = lane_in_warp(), number = i * WARP + lane;
        constexpr bool IS_EVEN = WARP % PER_ROW == 0;  // a lane then keeps to one column
        const u32 across = IS_EVEN ? i * (WARP / PER_ROW) + lane / PER_ROW : number / PER_ROW;
        const u32 row = COPYING == BY_ROWS ? across : number % ROWS;
        const u32 column = COPYING == BY_ROWS ? (IS_EVEN ? lane : number) % PER_ROW * COPY : number / ROWS;
        return {row, column, row < rows && column < task.columns, values + (row * pitch() + column)};
    }

    INLINE void stage_pieces() const {
        // Pieces too small to be copied asynchronously go through registers, many at a time.
        constexpr bool IS_SMALL = COPY * sizeof(Element) < 4;
        constexpr int AT_ONCE = largest_divisor(PIECES, 16);
        NO_UNROLL
        for (int first = 0; first < PIECES; first += AT_ONCE) {
            if (COPYING == BY_ROWS && u32(first * WARP / PER_ROW) >= rows) break;
            Vector<Element, COPY> held[AT_ONCE] = {};
            UNROLL
            for (int i = 0; i < AT_ONCE; ++i) {
                const Transfer piece = piece_at(first + i);
                const Index source = INDEXED ? room.sources[min(piece.row, rows - 1)] : origin + piece.row;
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
