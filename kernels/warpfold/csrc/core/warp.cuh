// Exchanges within a warp. All 32 lanes must make each call.
#pragma once
#include "core/types.cuh"

constexpr u32 WHOLE_WARP = 0xffffffff;

INLINE u32 lane_in_warp() { return threadIdx.x % WARP; }
INLINE u32 lanes_below() { return (1u << lane_in_warp()) - 1; }
INLINE u32 ballot(bool vote) { return __ballot_sync(WHOLE_WARP, vote); }

template <class Value, class Exchange> INLINE Value by_words(Value value, Exchange exchange) {
    u32 words[(sizeof(Value) + 3) / 4] = {};
    memcpy(words, &value, sizeof(Value));
    UNROLL
    for (u32& word : words) word = exchange(word);
    memcpy(&value, words, sizeof(Value));
    return value;
}

// The value held `distance` lanes up; lanes with none there get their own.
template <class Value> INLINE Value shuffle_down(Value value, u32 distance) {
    return by_words(value, [=](u32 word) { return __shfl_down_sync(WHOLE_WARP, word, distance); });
}

template <class Value> INLINE Value shuffle_from(Value value, u32 lane) {
    return by_words(value, [=](u32 word) { return __shfl_sync(WHOLE_WARP, word, lane); });
}

template <class Value, class Combine> INLINE Value butterfly(Value value, Combine combine) {
    UNROLL
    for (u32 distance = 1; distance < WARP; distance *= 2)
        value = combine(value, by_words(value, [=](u32 word) { return __shfl_xor_sync(WHOLE_WARP, word, distance); }));
    return value;
}

// All lanes get the result. From sm_80 on, each is one instruction.
#if __CUDA_ARCH__ >= 800
INLINE u32 warp_sum(u32 value) { return __reduce_add_sync(WHOLE_WARP, value); }
INLINE u32 warp_max(u32 value) { return __reduce_max_sync(WHOLE_WARP, value); }
#else
INLINE u32 warp_sum(u32 value) {
    return butterfly(value, [](u32 a, u32 b) { return a + b; });
}
INLINE u32 warp_max(u32 value) {
    return butterfly(value, [](u32 a, u32 b) { return a > b ? a : b; });
}
#endif

// The same value, which the compiler must now keep in a register, where it might have worked it out again at each use.
template <class Value> INLINE Value in_register(Value value) { return shuffle_from(value, lane_in_warp()); }
