"""Sweep presets, as TOML files."""
