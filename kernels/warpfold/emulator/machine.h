// What the scheduler offers a kernel. Both sides include this, and no system header, which keeps compiles quick.
#pragma once

struct Dim3 {
    unsigned x, y, z;
};

struct Machine {
    Dim3 thread, block, block_size, grid_size;
    void* shared;
    void (*sync_block)();
    // Waits for the warp, and returns the 32 values that its lanes gave.
    const unsigned* (*exchange)(unsigned value);
    // Ends the launch with an error.
    void (*fault)(const char* message);
};

using Entry = void (*)(Machine* machine, void** arguments);
