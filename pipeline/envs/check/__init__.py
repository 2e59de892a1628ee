"""Tries an environment out before a run depends on it."""
