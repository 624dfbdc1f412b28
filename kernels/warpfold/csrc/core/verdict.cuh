// A program may hold several ways to its result, which it tries in turn. The verdict is the number of the way that is
// still open. A way's survey of the input may pass it on to the next, and the launches of the others do nothing.
#pragma once

#if defined(SURVEYS_WAY)
#define VERDICT_PARAMETER volatile u32 *verdict,
#elif defined(ON_WAY)
#define VERDICT_PARAMETER const u32* __restrict__ verdict,
#define IS_SKIPPED (*verdict != ON_WAY)
#else
#define VERDICT_PARAMETER
#define IS_SKIPPED false
#endif
