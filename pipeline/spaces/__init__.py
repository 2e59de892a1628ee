"""Describes observations and actions as named arrays, with a class for each kind."""
