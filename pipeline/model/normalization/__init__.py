"""Brings observations and rewards to the scale that networks learn well at."""
