// Moves a tile's rows between memory and shared memory. Loads are wide and all in flight at once.
#pragma once
#include "segments/path.cuh"

enum Copying {
    FLAT,         // as one piece of memory
    WHOLE_WORDS,  // each unaligned row as the aligned vectors that cover it
    BY_ROWS       // in aligned pieces of rows
};
constexpr int PER_VECTOR = 16 / sizeof(Element);

constexpr int largest_divisor(int number, int most) { return number % most ? largest_divisor(number, most - 1) : most; }

template <class E> INLINE u32 past_boundary(const E* pointer) {
    return -elements_to_boundary<PER_VECTOR>(pointer) % PER_VECTOR;
}

// Both sides lie equally far from a 16-byte boundary. No byte outside them is touched.
// The warp's requests keep to the cache lines of `in_memory`, which is one of the two.
template <class CopyVector>
INLINE void copy_flat(Element* to, const Element* from, const Element* in_memory, u32 count, CopyVector copy_vector) {
    const u32 head = min(count, elements_to_boundary<PER_VECTOR>(from));
    const u32 vectors = (count - head) / PER_VECTOR, body = vectors * PER_VECTOR;
    constexpr int AT_ONCE = 4, ROUND = WARP * PER_VECTOR;
    const int early = reinterpret_cast<u64>(in_memory + head) / 16 % 8;
    int own = lane_in_warp() - early;
    Element* own_to = to + int(head + own * PER_VECTOR);
    const Element* own_from = from + int(head + own * PER_VECTOR);
    NO_UNROLL
    for (int left = vectors + early; left > 0; left -= AT_ONCE * WARP) {
        UNROLL
        for (int i = 0; i < AT_ONCE; ++i)
            if (i ? int(i * WARP + lane_in_warp()) < left : u32(own) < vectors)
                copy_vector(own_to + i * ROUND, own_from + i * ROUND);
        own += AT_ONCE * WARP, own_to += AT_ONCE * ROUND, own_from += AT_ONCE * ROUND;
    }
    if (lane_in_warp() < count - body) {
        const u32 at = lane_in_warp() < head ? lane_in_warp() : lane_in_warp() + body;
        to[at] = from[at];
    }
}

// Where a row starts in x and in the tile. Both lie equally far `past` a boundary.
struct Covered {
    Offset from;
    u32 to, past;
    bool exists = true;
};
constexpr u32 COVERING_VECTORS = (STRIP + 2 * PER_VECTOR - 2) / PER_VECTOR;

// Copies the aligned vectors that cover each row, as far as they lie within x.
template <class Locate>
INLINE void start_covering(Element* tile, const Element* x, u32 rows, u32 columns, const Params& p, Locate locate) {
    _Pragma("unroll 2")
    for (u32 number = lane_in_warp(); number < rows * COVERING_VECTORS; number += WARP) {
        const Covered row = locate(number / COVERING_VECTORS);
        const int column = number % COVERING_VECTORS * PER_VECTOR - row.past;
        if (column >= int(columns) || !row.exists) continue;
        const Offset at = row.from + column;
        const Index from_lowest = at - Offset(p.lowest);
        Element* own = tile + int(row.to + column);
        if (from_lowest <= p.span - PER_VECTOR) {
            start_copy<PER_VECTOR>(own, x + at);
        } else {
            NO_UNROLL
            for (int i = 0; i < PER_VECTOR; ++i)
                if (from_lowest + i < p.span) own[i] = x[at + i];
        }
    }
}

// One of the PIECES that a lane copies, of COPY elements. Neighbouring lanes take neighbours in memory.
struct Piece {
    static constexpr int PER_ROW = STRIP / COPY, PIECES = ROWS * PER_ROW / WARP;
    static_assert(PIECES * WARP == ROWS * PER_ROW);
    // After so many, a lane is back at the same column.
    static constexpr int COMMON = (PER_ROW | WARP) & -(PER_ROW | WARP), PERIOD = PER_ROW / COMMON;
    static constexpr int AT_ONCE = PERIOD * largest_divisor(PIECES / PERIOD, PERIOD < 16 ? 16 / PERIOD : 1);
    u32 row, column;

    INLINE Piece(int round, int i) {
        const u32 number = i % PERIOD * WARP + lane_in_warp();
        row = (round * (AT_ONCE / PERIOD) + i / PERIOD) * (WARP / COMMON) + number / PER_ROW;
        column = number % PER_ROW * COPY;
    }

    // Of AT_ONCE pieces each.
    static INLINE int rounds(u32 rows) { return (rows * PER_ROW + AT_ONCE * WARP - 1) / (AT_ONCE * WARP); }
};
