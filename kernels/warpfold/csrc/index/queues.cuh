// A write of many updates to cells whose store fits in L2. Atomics alone would leave DRAM idle, and dealing every
// update would leave the atomics' unit idle, so each takes a share. `queue_deal` keeps a short queue in shared memory
// for each class of cells, and what finds its queue full goes to the store by an atomic. From time to time it writes
// the queues to scratch, as sheets of QUAD updates from each. `queue_collect` gives each lane of a block one queue of
// every sheet.
//
// However uneven the indices are, a sheet has one size and a lane's cells have a bank to themselves.
#pragma once
#include "index/dealt.cuh"

constexpr u32 QUEUES = 1u << QUEUE_BITS, SHEET = QUEUES * QUAD;

// Queues take turns at the cells, in an order that changes each round, so that no stride falls to a few of them.
INLINE u32 queue_of(u32 cell) { return (cell ^ hash(cell / QUEUES, QUEUE_BITS)) % QUEUES; }
INLINE u32 place_of(u32 cell) { return cell / QUEUES; }
INLINE u32 cell_at(u32 queue, u32 place) { return place * QUEUES + (queue ^ hash(place, QUEUE_BITS)); }

// A gap in a sheet holds the null amount. Where updates are counted and travel as plain floats, it holds a NaN of its
// own.
constexpr bool COUNTS_FLOATS = COUNTS && !is_same<Dealt, Accumulator>;
constexpr u32 GAP_BITS = ~0u;

template <class D = Dealt> INLINE D gap() {
    if constexpr (COUNTS_FLOATS) return bit_cast<D>(GAP_BITS);
    else return convert<D>(Op::null_accumulator());
}

template <class D = Dealt, class A> INLINE D dealt_as(A amount) {
    if constexpr (COUNTS_FLOATS) return bit_cast<D>(min(bit_cast<u32>(float(amount.inner)), GAP_BITS - 1));
    else return convert<D>(amount);
}

template <class D> INLINE void collect(Accumulator* total, D dealt) {
    if constexpr (!COUNTS_FLOATS) Op::fuse_atomically(total, convert<Accumulator>(dealt));
    else if (bit_cast<u32>(dealt) != GAP_BITS) Op::fuse_atomically(total, accumulator_of(dealt));
}

struct Sheets {
    const Params& p;
    u8* scratch;

    INLINE Accumulator* store() const { return reinterpret_cast<Accumulator*>(scratch); }
    INLINE u32& written_by(u32 dealer) const { return (reinterpret_cast<u32*>(scratch) + p.counts)[dealer]; }
    INLINE Index number(u32 dealer, u32 nth) const { return nth * p.dealers.value + dealer; }
    INLINE Dealt* amounts(Index sheet, u32 queue) const {
        return reinterpret_cast<Dealt*>(scratch) + (p.amounts + sheet * SHEET + queue * QUAD);
    }
    INLINE Place* places(Index sheet, u32 queue) const {
        return reinterpret_cast<Place*>(scratch) + (p.places + sheet * SHEET + queue * QUAD);
    }
};
