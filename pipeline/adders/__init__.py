"""Adders turn steps into the rows of a replay."""
