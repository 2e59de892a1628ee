"""Writes a report of runs, as an HTML page or as CSV."""
