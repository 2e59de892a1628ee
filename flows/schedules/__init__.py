"""Trains a series of runs on a schedule."""
