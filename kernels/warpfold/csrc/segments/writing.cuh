// Writes a strip's results.
#pragma once
#include "segments/tile.cuh"

struct Writer {
    const Outputs outputs;
    const Tile& tile;
    Offset places[INTERLEAVED ? WIDTH : 1];  // of this lane's columns, in a result's first row

    INLINE Writer(Outputs outputs, const Tile& tile) : outputs(outputs), tile(tile) {
        UNROLL
        for (int e = 0; e < (INTERLEAVED ? WIDTH : 1); ++e)
            places[e] = in_register(tile.task.column(tile.p, tile.has(e) ? own_column(e) : 0)[OUTPUT]);
    }

    INLINE void write(Index segment, bool exists, const Sets<WIDTH>& sets) const {
        outputs.for_each_result(sets, [&](auto* result, auto values) {
            const Offset row = Offset(segment) * Offset(PACKED_SEGMENTS ? STRIP : tile.p.output_stride);
            if constexpr (PACKED_RESULTS) {
                if (exists && tile.has(0)) store(result + (places[0] + row), values);
            } else {
                UNROLL
                for (int e = 0; e < WIDTH; ++e) {
                    const Offset place = INTERLEAVED ? places[e] : places[0] + e * tile.p.row.strides[0][OUTPUT];
                    if (exists && tile.has(e)) result[place + row] = values[e];
                }
            }
        });
    }

    // Each of the first `count` teams, if any, has one of the segments from `first` on. If their stores would each fill
    // only parts of sectors, the results pass through shared memory, unless they are AllAlike.
    template <bool AllAlike> INLINE void write_neighbours(Index first, int count, const Sets<WIDTH>& sets) const {
        if constexpr (!PASSING_ITEM_BYTES) return write(first + own_team(), int(own_team()) < count, sets);
        const u32 columns = ACROSS == 1 ? WIDTH : tile.task.columns, lane = lane_in_warp();
        outputs.for_each_result(sets, [&](auto* result, auto values) {
            auto* passing = reinterpret_cast<decltype(result)>(tile.room.passing);
            if (!AllAlike) {
                __syncwarp();
                UNROLL
                for (int e = 0; e < WIDTH; ++e)
                    if (tile.has(e)) passing[own_team() * columns + own_column(e)] = values[e];
                __syncwarp();
            }
            auto* to = result + (tile.task.line[OUTPUT] + Offset(first * columns + lane));
            UNROLL
            for (int i = 0; i < WIDTH; ++i)
                if (int(i * WARP + lane) < min(count, DOWN) * int(columns))
                    to[i * WARP] = AllAlike ? values[0] : passing[i * WARP + lane];
        });
    }
};
