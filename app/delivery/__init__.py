"""Delivery of stored alerts to sinks, with retries."""
