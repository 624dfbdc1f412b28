// What the top-k kernels share: reading a row as vectors or as keys, and writing its results.
// If CUT, a row may be cut into pieces, each of which leaves its own top k, as keys, for a later launch.
#pragma once
#include "topk/keys.cuh"

// The operands of `p.rows`.
constexpr int INPUT = 0, VALUES = 1, INDICES = 2;

#define TOPK_KERNEL                                                                                           \
    extern "C" __global__ void __launch_bounds__(MAX_THREADS, MIN_BLOCKS)                                     \
        KERNEL_NAME(const T* __restrict__ x, T* __restrict__ values, i64* __restrict__ indices, Key* scratch, \
                    u32* counters, const __grid_constant__ Params p)

// A sample has one position from each stretch of a row, at a place that no period in the data lines up with.
INLINE Index sampled_position(Index number, Index stretch) {
    u32 hash = (u32(number) + 1) * 0x9e3779b1;
    hash = (hash ^ hash >> 15) * 0x85ebca6b;
    return number * stretch + Index(u64(hash) * stretch >> 32);
}

// Vectors of WIDTH neighbouring positions. If PACKED they are one load, and start where memory is aligned,
// and DIRECTION is the row's step, 1 or −1. If RAGGED, the first and the last may reach past the row's ends.
struct Row {
    using Item = Vector<T, WIDTH>;
    const Params& p;
    const T* first;
    Index skew;
    bool has_margins;  // whether its vectors lie within the array, whatever they hold past the row's ends

    INLINE Row(const T* x, Offsets<3> at, const Params& p) : p(p), first(x + at[INPUT]) {
        const u32 elements = reinterpret_cast<u64>(first) / sizeof(T);
        skew = PACKED && RAGGED ? (DIRECTION > 0 ? elements : ~elements) % (Item::ALIGNMENT / sizeof(T)) : 0;
        has_margins = PACKED && Index(at[INPUT] - p.first_with_margins) < p.with_margins;
    }
    INLINE Row(const T* x, Index number, const Params& p) : Row(x, p.rows(number), p) {}

    INLINE Index vectors() const { return (p.length + skew + WIDTH - 1) / WIDTH; }
    INLINE Index vector_at(Index position) const { return (position + skew) / WIDTH; }
    INLINE Index position(Index vector, u32 i) const { return vector * WIDTH + i - skew; }

    INLINE bool is_cut(Index vector) const {
        return RAGGED && (position(vector, 0) >= p.length || position(vector, WIDTH) > p.length);
    }

    // One product for a vector, and then one instruction for each of its values.
    INLINE const T* address(Offset start, int i = 0) const {
        const i64 step = PACKED ? DIRECTION : Offset(p.step);
        if constexpr (SAMPLED) return first + Offset(sampled_position(start + i, p.stretch)) * step;
        else return first + start * step + i * step;
    }

    // The vectors vector_of(0 … N − 1), with no branch between their loads. Unless they are PACKED, they hold the
    // worst value past the row's ends.
    template <int N, class Locate> INLINE void fetch(Item (&items)[N], Locate vector_of) const {
        const auto any_cut = [&] {
            return tree<N>([&](int n) { return is_cut(vector_of(n)); }, [](bool a, bool b) { return a || b; });
        };
        if (has_margins || !any_cut()) {
            UNROLL
            for (int n = 0; n < N; ++n) items[n] = whole(position(vector_of(n), 0));
            return;
        }
        UNROLL
        for (int n = 0; n < N; ++n) {
            const Index start = position(vector_of(n), 0);
            const auto within = [&](int i) { return start + i < p.length ? *address(start, i) : worst_value(); };
            items[n] = PACKED && !is_cut(vector_of(n)) ? whole(start) : Item::of(within);
        }
    }

    INLINE Item fetch(Index vector) const {
        Item items[1];
        fetch(items, [&](int) { return vector; });
        return items[0];
    }

    INLINE Item whole(Offset start) const {
        if constexpr (!PACKED) return Item::of([&](int i) { return *address(start, i); });
        if constexpr (DIRECTION > 0) return load<WIDTH>(address(start));
        const Item backwards = load<WIDTH>(address(start, WIDTH - 1));
        return Item::of([&](int i) { return backwards[WIDTH - 1 - i]; });
    }

    // With `other` in place of what lies past the row's ends. Narrow values go a word at a time.
    template <class Value> INLINE auto padded(Vector<Value, WIDTH> item, Index vector, Value other) const {
        using Padded = Vector<Value, WIDTH>;
        if (!PACKED || !is_cut(vector)) return item;
        if constexpr (Padded::PER_WORD == 1 || Padded::BYTES < 4) {
            return Padded::of([&](int i) { return position(vector, i) < p.length ? item[i] : other; });
        } else {
            const Offset start = position(vector, 0);
            const int before = max(-start, Offset(0)), within = min(Offset(p.length) - start, Offset(WIDTH));
            const u32 others = Padded::of([&](int) { return other; }).words[0];
            UNROLL
            for (int w = 0; w < Padded::BYTES / 4; ++w) {
                const auto from = [&](int i) {
                    return __funnelshift_lc(0, ~0u, max(i * 8 * int(sizeof(T)) - 32 * w, 0));
                };
                const u32 kept = from(before) & ~from(within);
                item.words[w] = (item.words[w] & kept) | (others & ~kept);
            }
            return item;
        }
    }

    INLINE Rank best(Item item, Index vector) const { return best_rank(padded(item, vector, worst_value())); }

    INLINE Key key(Item item, Index vector, int i) const {
        const Index at = position(vector, i);
        return RAGGED && at >= p.length ? Key(0) : key_at(ranks_of(item), i, at);
    }

    // A bit for each value whose key reaches `floor`. What lies past the row's ends may have one too.
    INLINE u32 marks(Item item, Index vector, Key floor) const {
        const auto ranks = ranks_of(item);
        u32 marks = 0;
        UNROLL
        for (int i = 0; i < WIDTH; ++i)
            if (key_at(ranks, i, position(vector, i)) >= floor) marks |= 1 << i;
        return marks;
    }

    // Stands for the neighbouring vectors that end with this one: their best key is no less, and those that
    // stand for other vectors compare with it as their best keys do.
    INLINE Key delegate(Rank best, Index last_vector) const { return key_of(best, position(last_vector, WIDTH - 1)); }

    // A source of keys, from the vectors vector_of(0 … count − 1). Those from `end` on are passed over.
    template <class Locate> INLINE auto keys(Index lane, Index lanes, Index count, Index end, Locate vector_of) const {
        return [=, *this](auto visit) {
            NO_UNROLL
            for (Index i = lane; i < count; i += lanes) {
                const Index vector = vector_of(i);
                if (vector >= end) continue;
                const Item item = fetch(vector);
                Key keys[WIDTH];
                UNROLL
                for (int j = 0; j < WIDTH; ++j) keys[j] = key(item, vector, j);
                visit(keys);
            }
        };
    }
};

// Some vectors, or keys, of one row. Neighbouring pieces are of neighbouring rows, which may share cache lines.
struct Piece {
    Index row, number;

    INLINE Piece(Index in_grid, const Params& p) {
        number = CUT ? p.row_count.quotient(in_grid) : 0;
        row = in_grid - number * p.row_count.value;
    }

    // A block has `teams` pieces. Spare teams, past the last piece, repeat it and write nothing.
    static INLINE bool is_spare(u32 team, u32 teams, const Params& p) {
        return Index(blockIdx.x) * teams + team >= p.row_count.value * p.pieces;
    }
    static INLINE Piece of_team(u32 team, u32 teams, const Params& p) {
        return Piece(min(Index(blockIdx.x) * teams + team, p.row_count.value * p.pieces - 1), p);
    }

    INLINE Index start(const Params& p) const { return number * p.per_piece; }
    INLINE Index end(Index of_row, const Params& p) const {
        if (!CUT) return of_row;
        return max(start(p), min(start(p) + p.per_piece, of_row));
    }
};

struct Results {
    const T* x;
    T* values;
    i64* indices;
    Key* scratch;
    const Params& p;

    // The key that comes at `place` in a piece's order.
    INLINE void write(Piece piece, Index place, Key key) const {
        if (CUT && !p.is_last) {
            scratch[p.to + (piece.row * p.pieces + piece.number) * p.k + place] = key;
            return;
        }
        const auto at = p.rows(piece.row);
        write(at[VALUES] + Offset(place * p.value_step), at[INDICES] + Offset(place * p.index_step), key,
              [&] { return at[INPUT]; });
    }

    template <class RowStart> INLINE void write(Offset value_at, Offset index_at, Key key, RowStart row_start) const {
        const Index position = position_in(key);
        T value = value_of(rank_in(key));
        if (is_shared_by_other_bits(value)) value = x[row_start() + Offset(position * p.step)];
        values[value_at] = value;
        indices[index_at] = position;
    }
};

// How many keys each row has in scratch, where a filter chose them.
INLINE Index* counts_in(Key* scratch, const Params& p) { return reinterpret_cast<Index*>(scratch) + p.counts; }
