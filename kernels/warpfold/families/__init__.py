"""One folder a family of ops: its functions, planner and NumPy path."""
