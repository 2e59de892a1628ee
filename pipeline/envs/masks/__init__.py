"""Finds an environment's action mask, wherever it is kept."""
