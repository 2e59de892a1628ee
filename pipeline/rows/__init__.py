"""Turns steps into the rows of a replay, with a class for each kind of row."""
