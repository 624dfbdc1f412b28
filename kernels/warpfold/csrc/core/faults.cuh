// Reporting a bad value, such as an index out of range, to later kernels and to the host.
#pragma once
#include "core/types.cuh"

// A call in mode "raise" has a token that no other call had, so the words that report a fault never
// need clearing: they hold the token, or they do not.
struct Faults {
    u64* on_device;
    u64* on_host;
    u64 token;  // 0 in the other modes

    INLINE bool seen() const { return token && *const_cast<volatile u64*>(on_device) == token; }
    INLINE bool seen_before_launch() const { return token && *on_device == token; }

    INLINE void report() const {
        if (token && !seen() && atomicExch(on_device, token) != token) *on_host = token;
    }
};

#define FAULT_PARAMETERS u64 *fault_on_device, u64 *fault_on_host, u64 token
#define FAULTS \
    Faults { fault_on_device, fault_on_host, token }
