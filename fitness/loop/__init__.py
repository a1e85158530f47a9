"""The one loop that every trial goes through."""
