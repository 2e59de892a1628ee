"""An agent with all that surrounds it: normalization, batching, a backend and exports.

Start at `model.py`, which says how these fit together.
"""
