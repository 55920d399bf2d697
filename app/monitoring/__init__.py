"""The monitor: one pipeline from an event source to stored results and alerts."""
