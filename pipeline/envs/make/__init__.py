"""Makes instances of an environment from whatever the user has named."""
