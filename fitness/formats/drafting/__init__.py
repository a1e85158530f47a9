"""Drafts a first `fitness.toml` from what a project already has."""
