// Exchanges within a warp. All 32 lanes must make each call.
#pragma once
#include "core/types.cuh"

constexpr u32 WHOLE_WARP = 0xffffffff;

INLINE u32 lane_in_warp() { return threadIdx.x % WARP; }
INLINE u32 ballot(bool vote) { return __ballot_sync(WHOLE_WARP, vote); }

// The value held `distance` lanes up; lanes with none there get their own.
template <class Value> INLINE Value shuffle_down(Value value, u32 distance) {
    u32 words[(sizeof(Value) + 3) / 4] = {};
    memcpy(words, &value, sizeof(Value));
    UNROLL
    for (u32& word : words) word = __shfl_down_sync(WHOLE_WARP, word, distance);
    memcpy(&value, words, sizeof(Value));
    return value;
}
