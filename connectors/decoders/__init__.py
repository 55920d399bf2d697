"""Decoders that turn message payloads into events."""
