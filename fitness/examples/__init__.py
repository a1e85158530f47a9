"""Projects that `fitness demo` copies and optimizes."""
