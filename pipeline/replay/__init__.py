"""The prioritized replay store: numpy and Redis, no torch."""
