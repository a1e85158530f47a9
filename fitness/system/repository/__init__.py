"""The parts of the file workspace: the starting tree, and private checkouts of it."""
