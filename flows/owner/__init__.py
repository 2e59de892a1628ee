"""The owner's process."""
