// A small write in one launch. Every block reads all of the indices, which also checks them, and keeps the updates of
// its own *class* of cells: those whose hashes start alike. It combines one strip of their rows in shared memory.
#include "index/runs.cuh"
#include "index/store.cuh"

constexpr u32 INDEX_BITS = 8 * sizeof(Index);
constexpr u32 TOTALS = OVERWRITES ? 1 : STRIP;  // of a cell; a whole row has one winner
constexpr u32 MOST_PROBES = 32, CROWDED = ~0u;

struct Class {
    Index first;  // the least of its hashes
    u32 depth;    // the leading bits that they share

    INLINE Index last() const { return first + (~Index(0) >> depth); }
};

struct alignas(4) Kept {
    u16 number, entry;  // in p.items, and of its cell in the hash table
};

struct Sieve {
    Store totals;
    Index* keys;
    Kept* kept;
    u32& kept_count;
    const Params& p;

    // The entry that has or gets a cell. A look comes first, so that a busy cell makes no queue.
    INLINE u32 claim(Index cell, u32 entry) const {
        NO_UNROLL
        for (u32 probes = 1; probes <= MOST_PROBES; entry = (entry + probes++) & ((1u << p.hash_bits) - 1)) {
            Index owner = *const_cast<volatile Index*>(keys + entry);
            if (owner == NOWHERE) owner = atomicCAS(keys + entry, NOWHERE, cell);
            if (owner == NOWHERE || owner == cell) return entry;
        }
        return CROWDED;
    }

    INLINE void clear() const {
        totals.clear_in_block();
        NO_UNROLL
        for (u32 entry = threadIdx.x; entry < 1u << p.hash_bits; entry += blockDim.x) keys[entry] = NOWHERE;
        if (threadIdx.x == 0) kept_count = 0;
        __syncthreads();
    }

    // Says whether the hash table had room.
    INLINE bool keep(Class own, const Indexer& indexer, bool& is_bad) const {
        bool has_room = true;
        NO_UNROLL
        for (u32 first = 0; first < p.items.count; first += blockDim.x * LOADS) {
            const BatchNumbers numbers = batch_at(first);
            Indexer::Fetched fetched[LOADS];
            UNROLL
            for (int i = 0; i < LOADS; ++i) fetched[i] = indexer.fetch(p.items(within(numbers[i], p.items.count)));
            if (first == 0) clear();  // while those are on their way
            Index slots[LOADS];
            is_bad |= !indexer.resolve(fetched, slots) && indexer.faults.token;
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                const Index cell = p.items(numbers[i])[CELL] + slots[i] * p.slot_cell_step;
                const Index in_class = hash(cell, INDEX_BITS) - own.first;
                if (in_class > own.last() - own.first || slots[i] == NOWHERE || numbers[i] >= p.items.count) continue;
                const u32 entry = claim(cell, in_class << own.depth >> (INDEX_BITS - p.hash_bits));
                has_room &= entry != CROWDED;
                kept[::atomicAdd(&kept_count, 1u)] = {u16(numbers[i]), u16(entry)};
            }
        }
        return has_room;
    }

    template <class A = Accumulator> INLINE void combine(Index first_column, const Value* values) const {
        const u32 end = kept_count * TOTALS;
        NO_UNROLL
        for (u32 first = 0; first + threadIdx.x / WARP * (WARP * LOADS) < end; first += blockDim.x * LOADS) {
            const BatchNumbers numbers = batch_at(first);
            Index targets[LOADS];
            Value given[LOADS];
            A amounts[LOADS];
            UNROLL
            for (int i = 0; i < LOADS; ++i) {
                const u32 number = within(numbers[i], end), column = number % TOTALS;
                const Kept update = kept[number / TOTALS];
                const auto at = p.items(update.number) + p.row(within(first_column + column, p.row.count));
                targets[i] = numbers[i] < end ? update.entry * TOTALS + column : NOWHERE;
                if constexpr (OVERWRITES) amounts[i] = A(at[UPDATE] + 1);
                else given[i] = values[at[VALUES]];
            }
            if constexpr (!OVERWRITES) {
                UNROLL
                for (int i = 0; i < LOADS; ++i) amounts[i] = accumulator_of(given[i]);
            }
            Runs(targets).merge(targets, amounts);
            UNROLL
            for (int i = 0; i < LOADS; ++i)
                if (targets[i] != NOWHERE) Op::fuse_atomically(totals.totals + targets[i], amounts[i]);
        }
        __syncthreads();
    }

    INLINE void commit(Index first_column, T* table, const Value* values) const {
        const auto total = [&](u32 at) {
            const bool exists = first_column + at % STRIP < p.row.count;
            return exists ? totals.totals[OVERWRITES ? at / STRIP : at] : Op::null_accumulator();
        };
        const auto locate = [&](u32 at) { return p.cells(keys[at / STRIP]) + p.row(first_column + at % STRIP); };
        commit_own(STRIP << p.hash_bits, total, locate, table, values, p);
    }
};

INDEXING_KERNEL {
    __shared__ u32 kept_count;
    u8* memory = shared_memory<u8>();
    const Sieve sieve = {{memory, p},
                         reinterpret_cast<Index*>(memory + p.keys_at),
                         reinterpret_cast<Kept*>(memory + p.kept_at),
                         kept_count,
                         p};
    const Index number = p.strips.quotient(blockIdx.x), first_column = (blockIdx.x - number * p.strips.value) * STRIP;
    const Class whole = {p.class_bits ? number << (INDEX_BITS - p.class_bits) : 0, u32(p.class_bits)};
    NO_UNROLL
    for (Class own = whole;;) {
        bool is_bad = false;
        const bool has_room = sieve.keep(own, INDEXER, is_bad);
        if (__syncthreads_or(is_bad || !has_room)) {
            if (__syncthreads_or(is_bad)) return;
            ++own.depth;  // half of the class has fewer cells, and in the end no two want one entry
            continue;
        }
        sieve.combine(first_column, values);
        sieve.commit(first_column, table, values);
        if (own.last() == whole.last()) return;
        own.first = own.last() + 1;
        // Parts grow back as soon as they can, or one tight cluster would leave all the rest in tiny ones.
        while (own.depth > whole.depth && (own.first >> (INDEX_BITS - own.depth)) % 2 == 0) --own.depth;
        __syncthreads();
    }
}
