// An update travels through scratch as its cell's place, and an amount in the narrowest type that loses nothing.
#pragma once
#include "index/store.cuh"

using Place = Unsigned<PLACE_BYTES>;
using Dealt = If<DEALT_BYTES == sizeof(Accumulator), Accumulator, If<is_same<Input, double>, float, T>>;
