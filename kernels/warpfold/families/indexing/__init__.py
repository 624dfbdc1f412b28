"""Gathers and scatters: checked arguments -> lines, slots and rows -> strategy -> launches."""
