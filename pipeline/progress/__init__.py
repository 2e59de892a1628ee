"""A run's progress events: their fields, the measurements in them, and their channel."""
