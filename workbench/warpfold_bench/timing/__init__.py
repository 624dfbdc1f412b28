"""Timers, the sampling loop over them, and the device's ceilings."""
