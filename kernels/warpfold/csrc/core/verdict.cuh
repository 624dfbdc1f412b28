// A program may hold two ways to its result. A survey of the input leaves a verdict, and one way's launches do nothing.
#pragma once

#ifdef RUNS_IF_VERDICT_IS
#define VERDICT_PARAMETER const u32* __restrict__ verdict,
#define IS_SKIPPED (*verdict != RUNS_IF_VERDICT_IS)
#else
#define VERDICT_PARAMETER
#define IS_SKIPPED false
#endif
