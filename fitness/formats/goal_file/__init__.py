"""Reads `fitness.toml`."""
