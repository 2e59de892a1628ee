"""Judges a policy by recorded episodes alone, in a model of the plant that is fitted to them.

`coding.py` turns steps into vectors. `plant.py` predicts what an action leads to, and `support.py`
says which observations and actions the data has. `replaying.py` plays the episodes again under
other actions, and `estimator.py` draws the verdict. `docs/guides/logs.md` has the method's limits.
"""
