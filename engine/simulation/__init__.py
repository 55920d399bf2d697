"""The simulator, and the study and goodness-of-fit checks that use it."""
