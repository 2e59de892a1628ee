"""Recorded data: `.npz` files and Minari datasets, checked and turned into rows."""
