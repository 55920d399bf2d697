"""The destinations to which alerts are sent."""
