"""What Redis knows of a run: its record, leases, checkpoints, groups and the Job handle."""
