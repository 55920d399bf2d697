"""The conversion of events into spells, over which likelihoods are evaluated."""
