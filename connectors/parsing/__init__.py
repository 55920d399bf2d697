"""Parsers of timestamps, actor ids and other values, shared by files and messages."""
