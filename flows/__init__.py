"""Prefect flows, and the Trainer that starts them."""
