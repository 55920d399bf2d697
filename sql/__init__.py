"""The DuckDB store: its files, its schema, and the statements that read and write it."""
