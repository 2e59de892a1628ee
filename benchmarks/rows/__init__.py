"""Measures hindsight and memory, each against the same run without it."""
