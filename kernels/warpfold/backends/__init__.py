"""The seam between kernels and the arrays that they run on: NumPy, the emulator, CuPy and PyTorch."""
