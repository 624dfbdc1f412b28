// Where a tile starts; tiles.py gives the fields of `Params` that this reads.
#pragma once
#include "core/arithmetic.cuh"
#include "core/space.cuh"

// At most two axes are cut. The last box along each is moved back until it is whole, and repeats some results.
template <int Operands> INLINE Offsets<Operands> box_origin(Offsets<Operands + 2> at, Offsets<Operands> first_cut,
                                                            Offsets<Operands> second_cut) {
    const Offset first = max(at[Operands], Offset(0)), second = max(at[Operands + 1], Offset(0));
    Offsets<Operands> origin;
    UNROLL
    for (int k = 0; k < Operands; ++k) origin.of[k] = at[k] - first * first_cut[k] - second * second_cut[k];
    return origin;
}

template <int Operands> INLINE Offsets<Operands> tile_origin(Index tile, const Params& p) {
    return box_origin<Operands>(p.tiles(tile), p.first_cut, p.second_cut);
}
