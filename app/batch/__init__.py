"""The analyses of a complete history, and their results."""
