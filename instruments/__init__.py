"""What takes readings and runs checks."""
