"""The documented Python functions and classes, which `remwatch` exports."""
