"""Runs a kernel's real machine code, as NVRTC compiles it for sm_90: whole to check it, or in part to trace it."""
