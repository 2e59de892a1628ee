"""Starts the process or thread that owns a run, and takes the run to its end there."""
