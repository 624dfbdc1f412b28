// Runs a grid on one host thread: blocks one after another, and a block's threads as fibers.
//
// Blocks, warps and lanes go in an order that changes from launch to launch, and a warp runs as far as it
// can before the next starts, so that a missing barrier or a dependence on order shows as a wrong result.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#define _XOPEN_SOURCE 700
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "machine.h"

namespace {

constexpr unsigned MAX_THREADS = 1024, WARP = 32;
constexpr size_t STACK_BYTES = 128 * 1024, MAX_SHARED_BYTES = 256 * 1024, GUARD_BYTES = 4096;
constexpr unsigned char POISON = 0xf5;

enum State { READY, AT_EXCHANGE, AT_BARRIER, DONE };

struct Fiber {
    jmp_buf resume;
    State state;
    unsigned exchanges;
    char* stack;
};

Fiber fibers[MAX_THREADS];
// Two buffers, because a lane may give its next value before the others have read its last.
unsigned exchanged[2][MAX_THREADS];
alignas(128) unsigned char shared[MAX_SHARED_BYTES + GUARD_BYTES];
jmp_buf scheduler;
Machine machine;
Entry entry;
void** arguments;
const char* error;
unsigned launches;

// _setjmp and _longjmp switch without the system call that swapcontext makes.
void pause_as(State state) {
    Fiber& fiber = fibers[machine.thread.x];
    fiber.state = state;
    if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

void sync_block() { pause_as(AT_BARRIER); }

const unsigned* exchange(unsigned value) {
    const unsigned thread = machine.thread.x;
    unsigned* values = exchanged[fibers[thread].exchanges++ % 2];
    values[thread] = value;
    pause_as(AT_EXCHANGE);
    return values + thread / WARP * WARP;
}

void fault(const char* message) {
    error = message;
    pause_as(DONE);
}

void run_fiber() {
    while (true) {
        pause_as(DONE);
        entry(&machine, arguments);
    }
}

void create_fiber(unsigned thread) {
    Fiber& fiber = fibers[thread];
    // Staggered, or every stack's top would fall in the same cache sets.
    const size_t bytes = STACK_BYTES + thread % 64 * 64;
    if (!fiber.stack) fiber.stack = static_cast<char*>(malloc(bytes));
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack;
    context.uc_stack.ss_size = bytes;
    context.uc_link = nullptr;
    makecontext(&context, run_fiber, 0);
    machine.thread = {thread, 0, 0};
    if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(unsigned thread) {
    machine.thread.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread].resume, 1);
}

// The i-th of `count` things, forwards or backwards from a starting point that depends on the launch.
unsigned long long in_turn(unsigned long long i, unsigned long long count, unsigned salt) {
    const unsigned seed = (launches + salt) * 2654435761u >> 8;
    return ((seed & 1 ? count - 1 - i : i) + seed / 2) % count;
}

// Runs a warp until each of its lanes is at a barrier or done.
void run_warp(unsigned first) {
    const unsigned shuffle = in_turn(0, WARP, 1);
    while (!error) {
        unsigned exchanging = 0;
        for (unsigned i = 0; i < WARP && !error; ++i) {
            const unsigned thread = first + (i ^ shuffle);
            if (fibers[thread].state == READY || fibers[thread].state == AT_EXCHANGE) resume(thread);
            exchanging += fibers[thread].state == AT_EXCHANGE;
        }
        if (exchanging == 0) return;
        if (exchanging < WARP && !error) error = "only part of a warp reached a shuffle or ballot";
    }
}

void run_block(size_t shared_bytes) {
    const unsigned threads = machine.block_size.x, warps = threads / WARP;
    memset(shared, POISON, shared_bytes + GUARD_BYTES);
    for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].exchanges = 0;
    for (unsigned waiting = threads; waiting && !error;) {
        for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].state = READY;
        for (unsigned i = 0; i < warps; ++i) run_warp(in_turn(i, warps, 2) * WARP);
        waiting = 0;
        for (unsigned thread = 0; thread < threads; ++thread) waiting += fibers[thread].state == AT_BARRIER;
        if (waiting && waiting < threads && !error) error = "only part of a block reached a barrier";
    }
    const unsigned char* guard = shared + shared_bytes;
    if (guard[0] != POISON || memcmp(guard, guard + 1, GUARD_BYTES - 1)) error = "write past the end of shared memory";
}

}  // namespace

// Returns null, or what went wrong. Calls must not overlap.
extern "C" const char* launch(Entry kernel, unsigned blocks_x, unsigned blocks_y, unsigned threads, size_t shared_bytes,
                              void** kernel_arguments) {
    static unsigned usable_fibers;
    if (!blocks_x || blocks_x >> 31 || !blocks_y || blocks_y > 65535 || !threads || threads % WARP ||
        threads > MAX_THREADS || shared_bytes > MAX_SHARED_BYTES)
        return "invalid launch shape";
    machine = {{}, {}, {threads, 1, 1}, {blocks_x, blocks_y, 1}, shared, sync_block, exchange, fault};
    entry = kernel;
    arguments = kernel_arguments;
    error = nullptr;
    ++launches;
    while (usable_fibers < threads) create_fiber(usable_fibers++);
    const unsigned long long blocks = 1ull * blocks_x * blocks_y;
    for (unsigned long long i = 0; i < blocks && !error; ++i) {
        const unsigned long long block = in_turn(i, blocks, 3);
        machine.block = {unsigned(block % blocks_x), unsigned(block / blocks_x), 0};
        run_block(shared_bytes);
    }
    if (error) usable_fibers = 0;  // some are stuck inside the kernel
    return error;
}
