"""From settings to a stored run: plan, create, resume, preload."""
