"""Reading events from a source, and writing them to a store."""
