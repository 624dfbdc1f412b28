"""The explorer: runs, their rows, pivots of them and single cases, a screen each."""
