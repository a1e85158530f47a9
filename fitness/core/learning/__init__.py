"""What trials teach, and its form as the text of a brief."""
