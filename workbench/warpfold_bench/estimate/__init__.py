"""Times without a GPU: the emulator counts what a call's launches do, and a fitted model prices the counts."""
