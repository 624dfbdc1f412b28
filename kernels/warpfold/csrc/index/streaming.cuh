// Where a read STREAMS, its indices and results are marked as the first to leave L2, so that the table stays.
#pragma once
#include "index/indices.cuh"

template <class I> INLINE I read_once(const I* from) {
#ifdef __CUDA_ARCH__
    if constexpr (STREAMS) return __ldcs(reinterpret_cast<const Unsigned<sizeof(I)>*>(from));
#endif
    return *from;
}

template <class Result> INLINE void write_once(T* to, Result result) {
#ifdef __CUDA_ARCH__
    using Bits = If<sizeof(Result) == 16, uint4, Unsigned<sizeof(Result)>>;
    if constexpr (STREAMS) return __stcs(reinterpret_cast<Bits*>(to), bit_cast<Bits>(result));
#endif
    store(to, result);
}

template <class At> INLINE Indexer::Fetched fetch_once(const Indexer& indexer, const At& at) {
#define READ_ONCE(k, I) read_once(indexer.index##k + at[INDICES + k]),
    return { FOR_EACH_INDEX(READ_ONCE) };
}
