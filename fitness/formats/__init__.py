"""The files that users write or already have."""
