"""Says what looks wrong with a run, from what it has stored."""
