"""A run as terminal output, plots and reports."""
