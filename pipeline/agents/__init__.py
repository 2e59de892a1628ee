"""Networks, losses and exploration: torch, no Redis."""
