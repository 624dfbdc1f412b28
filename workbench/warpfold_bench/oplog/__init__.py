"""PyTorch's operator logs: recording them, reading them, and turning their calls into cases."""
