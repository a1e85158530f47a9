"""The public entry points, which wire the other layers together."""
