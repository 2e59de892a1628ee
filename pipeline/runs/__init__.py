"""All that Redis holds of a run beside its replay: its record, state, workers and weights."""
