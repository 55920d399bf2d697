"""File formats and data frames, read as tables."""
