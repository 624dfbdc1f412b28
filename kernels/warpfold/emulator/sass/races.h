// Finds two threads that touch a byte with nothing to order them, where one changes it.
//
// A barrier orders the threads of its block or warp. Any other order takes a fence after the first touch, and then an
// atomic or a volatile load before the second. Which address that one has is not looked at.
#pragma once
#include <array>
#include <unordered_map>

#include "warp.h"

// What some lanes of a warp did to memory together.
struct Request {
    enum Kind : u8 { READ, WRITE, ATOMIC, BLOCK_FENCE, FENCE } kind;
    bool is_strong = false;     // atomic or volatile. Two of those never race.
    bool is_read_only = false;  // a load through a cache that sees no writes
    bool is_in_flight = false;  // a copy to shared memory that its thread has not waited for
    u32 instruction, lanes, first_thread, block;
    u32 barriers, warp_syncs;  // how many the block and the warp had passed
};

struct Race {
    std::string what;  // follows "it reads byte 8"
    u32 instruction;   // the other one
};

class Races {
    using Touch = u32;  // 32 times a request's number, plus a lane; or none
    static constexpr Touch CHANGED = 1u << 31;
    // Two readers are enough: any thread differs from one of them. Readers far apart are kept by preference.
    struct History {
        Touch write, update, reads[2];
    };
    static constexpr u32 PAGE = 64;
    // All is forgotten at either of these, which keeps the history to about 128 MiB.
    static constexpr size_t MOST_PAGES = 1 << 17, MOST_REQUESTS = 1 << 21;

    std::vector<Request> requests;
    std::vector<u32> fences, acquisitions;  // numbers of requests; the latter are this block's
    std::vector<History> in_shared;
    std::unordered_map<u64, std::array<History, PAGE>> in_global;
    struct Copies {
        u32 first_thread, age;  // the groups that their warp has closed since
        u32 number;
    };
    std::vector<Copies> in_flight;

    static u32 number_of(Touch touch) { return (touch & ~CHANGED) / 32; }
    const Request& request_of(Touch touch) const { return requests[number_of(touch)]; }

    static bool is_before(const Request& a, u32 lanes_of_a, const Request& b, u32 lanes_of_b) {
        const bool in_one_warp = a.first_thread == b.first_thread;
        return a.block == b.block &&
               (a.barriers != b.barriers || in_one_warp && (a.warp_syncs != b.warp_syncs || lanes_of_a & lanes_of_b));
    }

    bool has_acquired(u32 since, u32 lane) const {
        const Request& now = requests.back();
        for (auto at = acquisitions.rbegin(); at != acquisitions.rend() && *at > since; ++at)
            if (&requests[*at] != &now && is_before(requests[*at], requests[*at].lanes, now, 1u << lane)) return true;
        return false;
    }

    bool are_ordered(Touch earlier, u32 lane, bool is_global) const {
        const Request &then = request_of(earlier), &now = requests.back();
        if (is_before(then, 1u << earlier % 32, now, 1u << lane)) return true;
        if (is_global && then.kind == Request::ATOMIC && has_acquired(number_of(earlier), lane)) return true;
        // What a warp stores in place mostly depends on all that it loaded, through shuffles.
        if (is_global && then.kind == Request::READ && is_before(then, ~0u, now, ~0u)) return true;
        for (auto at = std::upper_bound(fences.begin(), fences.end(), number_of(earlier)); at != fences.end(); ++at) {
            const Request& fence = requests[*at];
            if (fence.block != then.block) break;
            const bool reaches = fence.kind == Request::FENCE || now.block == then.block;
            if (reaches && is_before(then, 1u << earlier % 32, fence, fence.lanes)) return has_acquired(*at, lane);
        }
        return false;
    }

    void check(Touch earlier, u32 lane, bool is_global) const {
        if (!earlier) return;
        const Request &then = request_of(earlier), &now = requests.back();
        const bool is_stale = now.is_read_only && then.kind != Request::READ;
        if (!is_stale && !then.is_in_flight &&
            (then.is_strong && now.is_strong || are_ordered(earlier, lane, is_global)))
            return;
        const char* did[] = {" read it", " wrote it", " updated it"};
        std::string who = "thread " + std::to_string(then.first_thread + earlier % 32);
        if (then.block != now.block) who += " of block " + std::to_string(then.block);
        throw Race{then.is_in_flight         ? ", with no wait since " + who + " began a copy to it"
                   : is_stale                ? " through the read-only cache, though " + who + did[then.kind]
                   : then.block != now.block ? ", with no fence and atomic since " + who + did[then.kind]
                                             : ", with no barrier since " + who + did[then.kind],
                   then.instruction};
    }

    // Threads that store the same value do not race, and an atomic on a narrow item gives the rest of its word back.
    // Global memory has two more idioms: loads that are an atomic's first guess, and stores of what was there anyway.
    void touch_byte(History& history, u32 lane, bool changes, bool is_global) {
        const Request& now = requests.back();
        const auto after = [&](Touch earlier) { check(earlier, lane, is_global); };
        const Touch touch = 32 * (requests.size() - 1) + lane;
        if (now.kind == Request::READ) {
            if (!is_global || history.write & CHANGED) after(history.write);
            if (!is_global) after(history.update);
            auto& [last, other] = history.reads;
            const Request &kept = request_of(other), &latest = request_of(last);
            const bool is_far =
                kept.block != now.block || kept.barriers == now.barriers && kept.first_thread != now.first_thread;
            const bool is_own = latest.block == now.block && latest.first_thread + last % 32 == now.first_thread + lane;
            if (!is_own && !(other && is_far)) other = last;
            last = touch;
        } else if (now.kind == Request::WRITE) {
            if (changes || request_of(history.write).is_in_flight && !now.is_in_flight) after(history.write);
            after(history.update), history.write = touch | changes * CHANGED;
            if (changes || !is_global) after(history.reads[0]), after(history.reads[1]), history = {history.write};
        } else if (changes) {
            after(history.write), history.update = touch;
            if (!is_global) after(history.reads[0]), after(history.reads[1]);
        }
    }

   public:
    void forget() {
        requests.assign(1, {}), fences.clear(), in_global.clear();
        start_block(in_shared.size());
    }

    void start_block(u32 shared_bytes) { in_shared.assign(shared_bytes, {}), acquisitions.clear(), in_flight.clear(); }

    // The touches that follow are this request's.
    void add(const Request& request) {
        if (in_global.size() > MOST_PAGES || requests.size() > MOST_REQUESTS) forget();
        const u32 number = requests.size();
        requests.push_back(request);
        if (request.kind >= Request::BLOCK_FENCE) fences.push_back(number);
        else if (request.is_strong && request.kind != Request::WRITE) acquisitions.push_back(number);
        if (request.is_in_flight) in_flight.push_back({request.first_thread, 0, number});
    }

    // `place` is an address in global memory, or an offset in shared. `changed` has a bit for each byte.
    void touch(bool is_global, u64 place, u32 bytes, u32 lane, u32 changed) {
        History* histories = is_global ? &in_global[place / PAGE][place % PAGE] : &in_shared[place];
        History before;
        for (u32 i = 0; i < bytes; ++i) {
            // Most bytes fare as their neighbour did.
            const bool is_alike =
                i && !(changed >> i & 1 ^ changed >> i - 1 & 1) && !memcmp(&before, histories + i, sizeof before);
            if (is_alike) histories[i] = histories[i - 1];
            else before = histories[i], touch_byte(histories[i], lane, changed >> i & 1, is_global);
        }
    }

    void close_copies(const Warp& w) {
        for (Copies& copies : in_flight) copies.age += copies.first_thread == w.first_thread;
    }

    // The copies count as written now, so other threads need a barrier after this.
    void finish_copies(const Warp& w, u32 groups_left, u32 barriers) {
        const auto finishes = [&](const Copies& copies) {
            if (copies.first_thread != w.first_thread || copies.age <= groups_left) return false;
            Request& request = requests[copies.number];
            return request.is_in_flight = false, request.barriers = barriers, request.warp_syncs = w.syncs, true;
        };
        in_flight.erase(std::remove_if(in_flight.begin(), in_flight.end(), finishes), in_flight.end());
    }
};
