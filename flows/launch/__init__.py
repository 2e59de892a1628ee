"""The command's side of a start: it checks and stores a run, and hands it to a new owner.

A group's owner starts the owners of its runs in the same way.
"""
