"""Tool calls: how each family of models writes one, and reading them back."""
