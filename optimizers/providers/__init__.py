"""Starting agent CLIs and calling models, and reading what they answer."""
