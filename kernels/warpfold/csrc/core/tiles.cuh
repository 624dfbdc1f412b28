// Where a tile starts; tiles.py gives the fields of `Params` that this reads.
#pragma once
#include "core/arithmetic.cuh"
#include "core/space.cuh"

// At most two axes are cut. The last tile along each is moved back until it is whole, and repeats some results.
template <int Operands> INLINE Offsets<Operands> tile_origin(Index tile, const Params& p) {
    const auto at = p.tiles(tile);
    const Offset first = max(at[Operands], Offset(0)), second = max(at[Operands + 1], Offset(0));
    Offsets<Operands> origin;
    UNROLL
    for (int k = 0; k < Operands; ++k) origin.of[k] = at[k] - first * p.first_cut[k] - second * p.second_cut[k];
    return origin;
}
