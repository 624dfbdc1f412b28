// What the sort of updates by cell leaves for the kernels that follow it. sort_runs.cuh says how it gets there.
#pragma once
#include "index/indices.cuh"
#include "index/lanes.cuh"

// `payload` says where the update's values lie, or is the value itself. Dropped updates get the cell after the last.
struct alignas(2 * sizeof(Index)) Entry {
    Index cell, payload;
};
