"""The process that owns a run, a group or a sweep. `launch/handle.py` starts it."""
