"""Plays and scores greedy policies, during a run and after it."""
