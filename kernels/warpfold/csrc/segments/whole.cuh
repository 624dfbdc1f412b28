// Shares the segments that lie whole in a tile among the warp's teams. A short one takes one team and one batch. The
// others are put off, and then get crews of teams in proportion to their lengths, so that all finish together.
#pragma once
#include "index/lanes.cuh"
#include "segments/share.cuh"

struct Empty {};  // the rows of segments that have none

struct Whole {
    const Tile& tile;
    const Index* bounds;
    u32 count, passed = 0, listed = 0;

    INLINE Short piece(u32 number, int later = 0) const {
        const Index* own = bounds + number + later;
        return {u32(own[0] - tile.origin), u32(own[1] - own[0])};
    }

    // Calls done(a segment's number among these, a team's rows) in all lanes. Unless the rows are Shared,
    // the number is the first team's, the others have the segments that follow, and one that was put off seems empty.
    template <class Done> INLINE void reduce(Done done) {
        NO_UNROLL
        while (passed < count) {
            listed = 0;
            pass_empty(done);
            pass_short(done);
            __syncwarp();
            NO_UNROLL
            for (u32 taken = 0; taken < listed;) {
                const Crew crew = next_crews(taken);
                const u32 number = tile.room.put_off[crew.listed];
                const Short rows = crew.exists ? piece(number) : Short{};
                const Shared own = {rows.start, rows.length, crew.member, crew.members};
                done(number, own);
            }
            __syncwarp();
        }
    }

    // `lanes` have one each.
    INLINE void put_off(u32 lanes, u32 number) {
        if (lanes >> lane_in_warp() & 1) tile.room.put_off[listed + __popc(lanes & lanes_below())] = number;
        listed += __popc(lanes);
    }

    // For as long as most are empty.
    template <class Done> INLINE void pass_empty(Done done) {
        constexpr u32 EACH = DOWN == WARP ? 4 : 1, AT_ONCE = EACH * WARP;
        NO_UNROLL
        for (; passed < count && listed + AT_ONCE / 2 <= MOST_PUT_OFF; passed += AT_ONCE) {
            const u32 left = min(count - passed, AT_ONCE), own = passed + lane_in_warp();
            const auto others_at = [&](int i) {
                return ballot(i * WARP + lane_in_warp() < left && piece(own, i * WARP).length);
            };
            u32 others[EACH] = {others_at(0)};
            if (EACH > 1 && 2 * __popc(others[0]) > min(left, u32(WARP))) return;
            UNROLL
            for (u32 i = 1; i < EACH; ++i) others[i] = others_at(i);
            if (2 * tree_sum<EACH>([&](int i) { return __popc(others[i]); }) > left) return;
            UNROLL
            for (u32 i = 0; i < EACH; ++i) put_off(others[i], own + i * WARP);
            constexpr u32 STEPS = AT_ONCE / DOWN < 4 ? AT_ONCE / DOWN : 4;
            NO_UNROLL
            for (u32 first = 0; first < (STEPS * DOWN < AT_ONCE ? left : 1); first += STEPS * DOWN) {
                UNROLL
                for (u32 i = 0; i < STEPS; ++i) done(passed + first + i * DOWN, Empty{});
            }
        }
    }

    template <class Done> INLINE void pass_short(Done done) {
        NO_UNROLL
        for (; passed < count && listed + DOWN <= MOST_PUT_OFF; passed += DOWN) {
            const u32 number = passed + own_team();
            bool exists = DOWN == 1 || number < count;
            Short own = piece(number);
            if (!exists) own = {};
            own.agree();
            if (own.most_places > FEW) {
                if (own.most_places > BATCH) {
                    // A larger batch costs all teams as much as crews would cost a few.
                    const bool stretches =
                        MOST_SHORT > BATCH &&
                        4 * __popc(ballot(own.places() > BATCH && own.places() <= MOST_SHORT)) > WARP;
                    const bool is_long = own.places() > (stretches ? MOST_SHORT : BATCH);
                    put_off(DOWN == 1 ? 1 : ballot(is_long && lane_in_warp() % ACROSS == 0), number);
                    if (is_long) own.length = 0, exists = false;
                    if (!in_any_team(exists)) continue;
                    own.agree();
                }
                if (BATCH > FEW && own.most_places > FEW) {
                    done(passed, own);
                    continue;
                }
            }
            done(passed, Few{own});
        }
    }

    struct Crew {
        bool exists;
        u32 listed, member, members;
    };

    // Gives crews to as many of the listed segments as the warp has teams for, and counts them as `taken`.
    INLINE Crew next_crews(u32& taken) const {
        if constexpr (DOWN == 1) return {true, taken++, 0, 1};
        const u32 first = taken, waiting = min(listed - first, u32(DOWN)), lane = lane_in_warp();
        const u32 length = lane < waiting ? piece(tile.room.put_off[first + lane]).length : 0;
        // Rounding up takes at most one more team for each.
        const u32 spread = max(DOWN + 1 - waiting, u32(DOWN / 2));
        const u32 by_length = u32(quick_divide(float(length * spread - 1), float(warp_sum(length)))) + 1;
        const u32 wanted = min(min(by_length, u32(DOWN)), (length + RUN + BATCH - 2) / BATCH * (length != 0));
        const u32 from_here = sum_from_here(wanted), through = shuffle_from(from_here, 0) - from_here + wanted;
        const u32 last_teams = warp_sum(wanted && through <= DOWN ? 1u << (through - 1) : 0);
        taken += __popc(last_teams);

        const u32 team = own_team(), earlier = last_teams & ((1u << team) - 1), later = last_teams >> team;
        if (!later) return {false, first, 0, 1};
        const u32 member = team - (WARP - __clz(earlier));
        return {true, first + __popc(earlier), member, member + __ffs(later)};
    }
};
