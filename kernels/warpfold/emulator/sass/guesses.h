// What the blocks outside a sample would have left in scratch memory, for a later launch to read.
#pragma once
#include <map>
#include <numeric>

#include "text.h"

struct Stores {
    std::vector<u64> places;
    bool are_atomic;
};

// The words that one store instruction wrote in the sample. Their addresses show where its other stores would go.
class Stream {
    std::vector<u64> places;  // in words, ascending
    std::vector<u32> values;
    u64 stride = 0;
    bool ascends;
    double reached = 1;  // the share of the places in between that it would have written

    bool reaches(u64 place) const {
        u64 mixed = (place - places[0]) / stride * 0x9e3779b97f4a7c15;
        mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
        return (mixed >> 40) * 0x1p-24 < reached;
    }

   public:
    // Atomics go where the data sends them, so the whole grid reaches at most `growth` times as many places.
    template <class Read> Stream(Stores stores, double growth, Read read) : places(std::move(stores.places)) {
        std::sort(places.begin(), places.end());
        places.erase(std::unique(places.begin(), places.end()), places.end());
        for (const u64 place : places) values.push_back(read(place)), stride = std::gcd(stride, place - places[0]);
        ascends = std::is_sorted(values.begin(), values.end());
        if (stores.are_atomic && stride) reached = growth * places.size() * stride / (places.back() - places[0]);
    }

    // Sets `value` if this would have written at `place`, and has a sample nearer to it than `distance`.
    void guess(u64 place, u64& distance, u32& value) const {
        if (place <= places[0] || place >= places.back() || (place - places[0]) % stride || !reaches(place)) return;
        const size_t after = std::lower_bound(places.begin(), places.end(), place) - places.begin(), before = after - 1;
        const u64 gap = std::min(place - places[before], places[after] - place);
        if (gap >= distance) return;
        distance = gap;
        // Values that follow their place, as offsets and sorted keys do, are interpolated. Others are used again.
        const double along = double(place - places[before]) / (places[after] - places[before]);
        value = ascends ? values[before] + u32(along * (values[after] - values[before]) + 0.5)
                        : values[(place - places[0]) / stride % values.size()];
    }
};

// Of one launch, in one array.
struct Streams {
    std::vector<Stream> all;

    // Fills the `missing` words of the line that starts at word `first`, and gives those that are still missing.
    u32 fill(u8* line, u64 first, u32 missing) const {
        for (u32 word = 0; word < 32; ++word) {
            if (!(missing >> word & 1)) continue;
            u64 distance = -1;
            u32 value;
            for (const Stream& stream : all) stream.guess(first + word, distance, value);
            if (~distance) memcpy(line + 4 * word, &value, 4), missing &= ~(1u << word);
        }
        return missing;
    }
};
