"""Deciding under noise: the keep rule and the final confirmation."""
