"""The incremental store of each dyad's statistics."""
