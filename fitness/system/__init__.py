"""Processes, confinement and workspaces."""
