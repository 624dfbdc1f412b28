// Finds two threads that touch a byte of shared memory with no barrier between them, where one changes it.
#pragma once
#include "warp.h"

struct Touch {
    enum Kind : u8 { READ, WRITE, ATOMIC };
    u32 barriers, warp_syncs;  // how many the block and the thread's warp had passed
    u32 thread, instruction;
    Kind kind;
};

class Races {
    struct History {
        // Two readers are enough: any thread differs from one of them. Readers of two warps are kept by preference.
        Touch write, reads[2];
    };
    std::vector<History> bytes;

    static bool are_unordered(const Touch& earlier, const Touch& now) {
        return earlier.barriers == now.barriers && earlier.thread != now.thread &&
               (earlier.thread / 32 != now.thread / 32 || earlier.warp_syncs == now.warp_syncs);
    }

    static void check(const Touch& earlier, const Touch& now, u32 byte) {
        if (!are_unordered(earlier, now) || earlier.kind == Touch::ATOMIC && now.kind == Touch::ATOMIC) return;
        const char *does[] = {"reads", "writes", "updates"}, *did[] = {"read", "wrote", "updated"};
        throw Fault{"race in shared memory: it " + std::string(does[now.kind]) + " byte " + std::to_string(byte) +
                        ", with no barrier since thread " + std::to_string(earlier.thread) + " " + did[earlier.kind] +
                        " it",
                    int(earlier.instruction)};
    }

   public:
    void cover(u32 count) { bytes.resize(count); }

    // Threads that store the same value do not race with each other.
    void touch(u32 byte, const Touch& now, bool changes) {
        History& history = bytes[byte];
        if (now.kind != Touch::WRITE || changes) check(history.write, now, byte);
        if (now.kind != Touch::READ) {
            for (const Touch& read : history.reads) check(read, now, byte);
            history.write = now;
            return;
        }
        auto& [last, other] = history.reads;
        const bool other_is_foreign = other.barriers == now.barriers && other.thread / 32 != now.thread / 32;
        if (last.thread != now.thread && !other_is_foreign) other = last;
        last = now;
    }
};
