// Global memory: the arrays that a kernel may touch and, when blocks are only sampled, a private copy of each cache
// line that they do touch. The arrays themselves are then never written, and lazy ones never read.
#pragma once
#include <deque>
#include <unordered_map>

#include "guesses.h"
#include "warp.h"

constexpr u32 SECTOR = 32, BURST = 64, LINE = 128, DRAWN_BYTES = 2048;  // DRAM moves a burst at a time
constexpr int DISTANCES = 32;

// What a launch did to one array, in bursts. machine.py names these in the same order.
struct Footprint {
    double per_block;         // touched, each block counting its own
    double shared_with_last;  // of those, also touched by the block before
    double span;              // from each block's lowest address to its highest
    double lone_share;        // of all that were touched, those alone in their line
    double blocks;            // that touched it
    double atomics_span;      // from the lowest that any atomic touched to the highest
    struct {
        double first_reads, first_writes;  // of those that no block had yet read or written
        double rereads[DISTANCES];         // by log2 of the sectors that the block has moved since
    } plain, by_atomics;
};

struct Array {
    u64 origin, begin, end;  // `origin` stands for the start of a GPU's allocation, and so of a line
    // A lazy array repeats a pattern, or has a function that draws a piece of it, or is blank.
    const u8* pattern = nullptr;
    u64 pattern_bytes = 0;
    void (*draw)(u64 offset, u8* piece) = nullptr;
    bool blank = false;

    std::unordered_map<u64, std::vector<u8>> pieces;
    std::map<u32, Stores> stores;  // of this launch, if it is blank: by instruction and word, where they went
    std::vector<Streams> guesses;  // for each launch that was sampled
    Footprint footprint = {};
    u64 lowest = -1, highest = 0, lowest_atomic = -1, highest_atomic = 0;
};

struct Line {
    u64 key;  // the array's number, then the line's
    const u8* data;
    u8* own = nullptr;

    struct InLaunch {
        u32 launch;
        u8 read, written;  // a bit for each burst
        u32 written_words, burst_blocks[LINE / BURST];
        struct {
            u32 block, stamp, atomics, swaps;
            bool in_l1, atomics_of_many;
        } sectors[LINE / SECTOR];
        Path arrives;
    } use = {};
};

class Arrays {
    static constexpr int LINE_BITS = 44;
    struct Bytes {
        u8 of[LINE];
    };
    std::deque<Bytes> copies;
    std::vector<Line*> slots = std::vector<Line*>(1 << 12);

    static u64 offset_of(u64 key) { return (key & ((u64(1) << LINE_BITS) - 1)) * LINE; }

    Line*& slot_of(u64 key) {
        for (u64 at = key * 0x9e3779b97f4a7c15 >> 32;; ++at)
            if (Line*& slot = slots[at & (slots.size() - 1)]; !slot || slot->key == key) return slot;
    }

    const u8* contents(Array& array, u64 key) {
        const u64 offset = offset_of(key), first = array.origin + offset;
        if (array.pattern) return array.pattern + offset % array.pattern_bytes;
        if (array.draw) {
            auto& piece = array.pieces[offset / DRAWN_BYTES];
            if (piece.empty()) piece.resize(DRAWN_BYTES), array.draw(offset - offset % DRAWN_BYTES, piece.data());
            return &piece[offset % DRAWN_BYTES];
        }
        if (array.blank) return guess(array, offset / 4);
        if (first >= array.begin && first + LINE <= array.end) return (const u8*)first;
        u8* copy = copies.emplace_back().of;
        const u64 begin = std::max(first, array.begin), end = std::min(first + LINE, array.end);
        if (begin < end) memcpy(copy + (begin - first), (const u8*)begin, end - begin);
        return copy;
    }

    const u8* guess(const Array& array, u64 first_word) {
        static const Bytes zeros = {};
        if (array.guesses.empty()) return zeros.of;
        u8* line = copies.emplace_back().of;
        u32 missing = ~0u;
        for (auto latest = array.guesses.rbegin(); missing && latest != array.guesses.rend(); ++latest)
            missing = latest->fill(line, first_word, missing);
        return line;
    }

   public:
    std::deque<Array> all;
    std::deque<Line> lines;
    u32 launch = 0;
    bool guessed = false;  // so an address may be wrong through no fault of the kernel's

    Line& line(u32 number, u64 address) {
        const u64 key = u64(number) << LINE_BITS | (address - all[number].origin) / LINE;
        Line* line = slot_of(key);
        if (!line) {
            line = slot_of(key) = &lines.emplace_back(Line{key, contents(all[number], key)});
            if (2 * lines.size() > slots.size()) {
                slots.assign(4 * slots.size(), nullptr);
                for (Line& each : lines) slot_of(each.key) = &each;
            }
        }
        if (line->use.launch != launch) line->use = {launch};
        return *line;
    }

    u8* writable(Line& line) {
        if (!line.own) line.data = line.own = (u8*)memcpy(copies.emplace_back().of, line.data, LINE);
        return line.own;
    }

    // After a launch of which only some blocks ran: what they left in blank arrays stands for the others' too.
    void spread_writes(double growth) {
        for (u64 number = 0; number < all.size(); ++number) {
            Array& array = all[number];
            if (array.stores.empty()) continue;
            const auto read = [&](u64 word) {
                return ((const u32*)slot_of(number << LINE_BITS | word / 32)->data)[word % 32];
            };
            Streams& streams = array.guesses.emplace_back();
            for (auto& [instruction, stores] : array.stores) streams.all.emplace_back(std::move(stores), growth, read);
            guessed = true;
        }
        for (Line& line : lines) {
            const Array& array = all[line.key >> LINE_BITS];
            const u32 written = line.use.launch == launch ? line.use.written_words : 0;
            if (!array.stores.empty()) array.guesses.back().fill(writable(line), offset_of(line.key) / 4, ~written);
        }
    }

    void count_lone_bursts() {
        std::vector<double> lone(all.size()), touched(all.size());
        for (const Line& line : lines) {
            const u32 bursts = line.use.launch == launch ? __builtin_popcount(line.use.read | line.use.written) : 0;
            lone[line.key >> LINE_BITS] += bursts == 1, touched[line.key >> LINE_BITS] += bursts;
        }
        for (size_t i = 0; i < all.size(); ++i) all[i].footprint.lone_share = lone[i] / std::max(touched[i], 1.);
    }
};
