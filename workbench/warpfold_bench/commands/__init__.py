"""One module a command, each registered by a line in `cli.py`.

`warpfold --help` imports them all, so each imports NumPy, pandas and the like only inside its function.
Raise `UsageError` for a bad request: it is printed, and the exit status is 2.
"""
