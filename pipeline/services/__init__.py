"""Runs the embedded Redis and Prefect servers of a home folder, for as long as they are in use."""
