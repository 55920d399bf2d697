"""The conversion of settings into the engine's models, populations and alert policies."""
