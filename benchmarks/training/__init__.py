"""Whole training commands, timed: against Stable-Baselines3, and against our own variants."""
