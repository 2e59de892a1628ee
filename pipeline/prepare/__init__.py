"""Takes a user's settings to a stored run: resolves and checks them, and creates or resumes it."""
