"""Strategies that sum the rates and their moments over the risk set."""
