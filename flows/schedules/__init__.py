"""Trains a series of runs on a schedule.

`serving.py` and `deployment.py` run in the command `serve`, and `flow.py` in the process of each
scheduled run. `series.py` has what they share.
"""
