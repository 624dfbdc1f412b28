"""Reductions: checked arguments -> layout -> traversal -> launches."""
