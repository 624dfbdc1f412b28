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

// Vectors of WIDTH neighbouring positions. If PACKED they are one load, and start where memory is aligned;
// if RAGGED, the first and the last may reach past the row's ends.
struct Row {
    using Item = Vector<T, WIDTH>;
    const Params& p;
    const T* first;
    Index skew;
    bool has_margins;  // whether its vectors lie within the array, whatever they hold past the row's ends

    INLINE Row(const T* x, Index number, const Params& p) : p(p) {
        const Offset at = p.rows(number)[INPUT];
        first = x + at;
        skew = PACKED && RAGGED ? reinterpret_cast<u64>(first) % Item::ALIGNMENT / sizeof(T) : 0;
        has_margins = PACKED && Index(at - p.first_with_margins) < p.with_margins;
    }

    INLINE Index vectors() const { return (p.length + skew + WIDTH - 1) / WIDTH; }
    INLINE Index vector_at(Index position) const { return (position + skew) / WIDTH; }
    INLINE Index position(Index vector, u32 i) const { return vector * WIDTH + i - skew; }

    INLINE T operator[](Index position) const {
        return first[Offset(SAMPLED ? sampled_position(position, p.stretch) : position) * Offset(PACKED ? 1 : p.step)];
    }

    INLINE bool is_cut(Index vector) const {
        return RAGGED && (position(vector, 0) >= p.length || position(vector, WIDTH) > p.length);
    }

    INLINE Item fetch(Index vector) const {
        const Offset start = position(vector, 0), last = p.length - 1;
        if (!has_margins && is_cut(vector))
            return Item::of([&](int i) { return (*this)[min(max(start + i, Offset(0)), last)]; });
        if constexpr (PACKED) return load<WIDTH>(first + start);
        else return Item::of([&](int i) { return (*this)[start + i]; });
    }

    INLINE Rank best(Item item, Index vector) const {
        if (PACKED && is_cut(vector))
            item = Item::of([&](int i) { return position(vector, i) < p.length ? item[i] : worst_value(); });
        return best_rank(item);
    }

    INLINE Key key(Item item, Index vector, int i) const {
        const Index at = position(vector, i);
        return RAGGED && at >= p.length ? Key(0) : key_of(rank_at(item, i), at);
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
        const Index position = position_in(key);
        T value = value_of(rank_in(key));
        if (is_shared_by_other_bits(value)) value = x[at[INPUT] + Offset(position * p.step)];
        values[at[VALUES] + Offset(place * p.value_step)] = value;
        indices[at[INDICES] + Offset(place * p.index_step)] = position;
    }
};

// How many keys each row has in scratch, where a filter chose them.
INLINE Index* counts_in(Key* scratch, const Params& p) { return reinterpret_cast<Index*>(scratch) + p.counts; }
