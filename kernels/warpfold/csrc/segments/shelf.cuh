// An array of sets, laid out for lanes to move them. Each set lies in pieces of 16 bytes or less, with an array for
// each piece, so that few accesses cover all banks, or whole sectors.
#pragma once
#include "segments/sets.cuh"

template <int Width> struct Shelf {
    static constexpr int COUNT_AT = (Width * sizeof(Accumulator) + 3) / 4, WORDS = COUNT_AT + sizeof(Index) / 4;
    u32* base;
    u32 count;  // a multiple of four

    template <int Word = 0, class Move> INLINE void by_pieces(u32 key, Move move) const {
        constexpr int N = WORDS - Word >= 4 ? 4 : WORDS - Word >= 2 ? 2 : 1;
        move(base + Word * count + key * N, Vector<u32, N>{}, Word);
        if constexpr (Word + N < WORDS) by_pieces<Word + N>(key, move);
    }

    INLINE Sets<Width> get(u32 key) const {
        u32 words[WORDS];
        by_pieces(key, [&](const u32* from, auto piece, int word) {
            piece = load<sizeof(piece) / 4>(from);
            memcpy(words + word, &piece, sizeof(piece));
        });
        Sets<Width> set;
        memcpy(set.of, words, sizeof(set.of));
        memcpy(&set.count, words + COUNT_AT, sizeof(Index));
        return set;
    }

    INLINE void put(u32 key, Sets<Width> set) const {
        u32 words[WORDS] = {};
        memcpy(words, set.of, sizeof(set.of));
        memcpy(words + COUNT_AT, &set.count, sizeof(Index));
        by_pieces(key, [&](u32* to, auto piece, int word) {
            memcpy(&piece, words + word, sizeof(piece));
            store(to, piece);
        });
    }
};
