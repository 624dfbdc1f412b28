// Takes a stretch of the updates into queues, and checks the indices on the way. The time from one writing of the
// queues to the next is a turn.
#include "index/queues.cuh"
#include "index/runs.cuh"

// The cells that are busy in a turn, one entry for each thread. They stay in shared memory, in a few copies, as they
// would queue at the store.
struct Hosts {
    static constexpr u32 COUNT = 1u << HOST_BITS, CELL_BITS = 24, CELL_MASK = (1u << CELL_BITS) - 1;
    Accumulator totals[COUNT][HOST_COPIES];
    u32 owners[COUNT];  // a cell, and above it how often it came in the sample
    u32 repeats[COUNT];

    INLINE void clear_totals(u32 entry) {
        UNROLL
        for (Accumulator& copy : totals[entry]) copy = Op::null_accumulator();
    }

    // Of the cells that come again in a sample, an entry goes to the one that comes most. Says whether this one is
    // busy. `lately` need not be cleared, since a false match does no harm.
    INLINE bool elect(Index cell, u32 turn, u32* lately) {
        if (cell == NOWHERE || atomicExch(lately + hash(cell, QUEUE_BITS), u32(cell)) != cell) return false;
        const u32 before = ::atomicAdd(repeats + queue_of(cell) % COUNT, 1u);
        ::atomicMax(owners + entry_of(cell, turn), min(before, ~0u >> CELL_BITS) << CELL_BITS | u32(cell));
        return before >= 2;
    }

    // Each turn has a hash of its own, so that two busy cells which collide in one are apart in the others.
    static INLINE u32 entry_of(Index cell, u32 turn) { return hash(cell * (2 * turn + 1), HOST_BITS); }

    template <class Amount> INLINE void take_theirs(Index (&batch)[LOADS], u32 turn, Amount amount) {
        u32 entries[LOADS], found[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) found[i] = owners[entries[i] = entry_of(batch[i], turn)];
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if ((found[i] ^ u32(batch[i])) & CELL_MASK) continue;
            Op::fuse_atomically(&totals[entries[i]][threadIdx.x % HOST_COPIES], amount(i));
            batch[i] = NOWHERE;
        }
    }

    INLINE void dismiss(u32 entry, Accumulator* store) {
        Accumulator total = Op::null_accumulator();
        UNROLL
        for (Accumulator copy : totals[entry]) total = Op::fuse_accumulators(total, copy);
        if (!is_untouched(total)) Op::fuse_atomically(store + (owners[entry] & CELL_MASK), total);
        clear_totals(entry);
    }
};

struct Queues {
    Dealt amounts[SHEETS * SHEET];
    Place places[SHEETS * SHEET];
    u32 tallies[QUEUES];  // of the updates that were offered

    INLINE void clear(u32 queue) {
        tallies[queue] = 0;
        UNROLL
        for (int sheet = 0; sheet < SHEETS; ++sheet)
            store(places + sheet * SHEET + queue * QUAD, Vector<Place, QUAD>{});
    }

    // Calls overflow(i) for those that find no room.
    template <bool HasAll, class Overflow>
    INLINE void offer(const Index (&cells)[LOADS], const Updates& updates, Overflow overflow) {
        u32 firsts[LOADS], ranks[LOADS];
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            const u32 queue = queue_of(cells[i]);
            firsts[i] = queue * QUAD;
            ranks[i] = HasAll || cells[i] != NOWHERE ? ::atomicAdd(tallies + queue, 1u) : ~0u;
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i) {
            if (ranks[i] >= SHEETS * QUAD) continue;
            const u32 at = firsts[i] + ranks[i] + (SHEETS > 1 ? ranks[i] & -QUAD : 0) * (QUEUES - 1);
            amounts[at] = dealt_as(updates.amount(i));
            places[at] = place_of(cells[i]);
        }
        UNROLL
        for (int i = 0; i < LOADS; ++i)
            if (i32(ranks[i]) >= SHEETS * QUAD) overflow(i);
    }

    // Writes the sheets that hold anything, with null amounts in their gaps, after the `written` so far.
    INLINE void write(const Sheets& sheets, u32& written) {
        UNROLL
        for (u32 sheet = 0; sheet < SHEETS; ++sheet) {
            bool holds_any = false;
            NO_UNROLL
            for (u32 queue = threadIdx.x; queue < QUEUES && !holds_any; queue += blockDim.x)
                holds_any = tallies[queue] > sheet * QUAD;
            if (!__syncthreads_or(holds_any)) break;
            const Index number = sheets.number(blockIdx.x, written++);
            NO_UNROLL
            for (u32 queue = threadIdx.x; queue < QUEUES; queue += blockDim.x) {
                const u32 at = sheet * SHEET + queue * QUAD, tally = tallies[queue];
                const Vector<Dealt, QUAD> held = load<QUAD>(amounts + at);
                store(sheets.amounts(number, queue),
                      Vector<Dealt, QUAD>::of([&](u32 k) { return sheet * QUAD + k < tally ? held[k] : gap(); }));
                store(sheets.places(number, queue), load<QUAD>(places + at));
            }
        }
        NO_UNROLL
        for (u32 queue = threadIdx.x; queue < QUEUES; queue += blockDim.x) tallies[queue] = 0;
    }
};

INDEXING_KERNEL {
    if (IS_SKIPPED) return;
    const Indexer indexer = INDEXER;
    const Sheets sheets{p, scratch};
    Queues& queues = *shared_memory<Queues>();
    Hosts& hosts = *reinterpret_cast<Hosts*>(&queues + 1);
    NO_UNROLL
    for (u32 queue = threadIdx.x; queue < QUEUES; queue += blockDim.x) queues.clear(queue);
    hosts.clear_totals(threadIdx.x);

    const Index step = blockDim.x * LOADS, end = min((blockIdx.x + 1) * p.stretch, p.items.count);
    u32 written = 0, turn = blockIdx.x;
    NO_UNROLL
    for (Index first = blockIdx.x * p.stretch; first < end; turn += gridDim.x) {
        // Overflows come late in a turn. The blocks' first turns differ in length, so that theirs do not come together.
        const u32 shortest = p.shortest_turn + (turn == blockIdx.x ? turn % 3 - 1 : 0);
        bool has_hosts = false;
        hosts.owners[threadIdx.x] = hosts.repeats[threadIdx.x] = 0;
        NO_UNROLL
        for (u32 steps = 1, overflows = 0;; ++steps) {
            const Items updates(first, end, indexer, values, p);
            if (steps == 1) __syncthreads();
            Index cells[LOADS];
            const bool has_all = updates.resolve(cells);
            const Runs runs(cells);
            if (steps == 1) {
                bool is_busy = false;
                UNROLL
                for (int i = 0; i < LOADS; ++i)
                    if (i == 0 || !runs.exist)
                        is_busy |= hosts.elect(cells[i], turn, reinterpret_cast<u32*>(queues.amounts));
                has_hosts = __syncthreads_or(is_busy);
            }
            const auto send = [&](int i, Accumulator amount) {
                Op::fuse_atomically(sheets.store() + cells[i], amount);
                ++overflows;
            };
            const auto overflow = [&](int i) { send(i, updates.amount(i)); };
            if (runs.exist) {  // a sum of several values would be rounded on its way, so it is never dealt
                Accumulator amounts[LOADS];
                updates.amounts(amounts);
                runs.merge(cells, amounts);
                if (has_hosts) hosts.take_theirs(cells, turn, [&](int i) { return amounts[i]; });
                UNROLL
                for (int i = 0; i < LOADS; ++i)
                    if (cells[i] != NOWHERE) send(i, amounts[i]);
            } else if (has_all && !has_hosts) {
                queues.offer<true>(cells, updates, overflow);
            } else {
                if (has_hosts) hosts.take_theirs(cells, turn, [&](int i) { return updates.amount(i); });
                queues.offer<false>(cells, updates, overflow);
            }
            first += step;
            if (first >= end || steps == p.longest_turn) break;
            // A last turn that is short would write sheets that are mostly gaps.
            const bool may_end = steps >= shortest && end - first > step * (steps / 2);
            if (may_end && 2 * __syncthreads_count(overflows >= steps * p.overflows_per_step) >= blockDim.x) break;
        }
        __syncthreads();
        if (has_hosts) hosts.dismiss(threadIdx.x, sheets.store());
        queues.write(sheets, written);
    }
    if (threadIdx.x == 0) sheets.written_by(blockIdx.x) = written;
}
