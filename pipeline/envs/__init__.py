"""Environments: loading, spaces, episode ends and checks."""
