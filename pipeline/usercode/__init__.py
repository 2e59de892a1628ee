"""Finds, loads and fingerprints the user's own code."""
