"""The oracle, which shares no code with the library, and the checks that are built on it."""
