"""Conducts several runs as one: a group of seeds, or a sweep over settings."""
