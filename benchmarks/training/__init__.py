"""Times whole training commands, against Stable-Baselines3 and against our own variants."""
