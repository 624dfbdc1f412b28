"""Saying what to sweep. Nothing here imports NumPy until a `.npy` file is named."""
