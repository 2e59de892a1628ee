"""The roles that gather experience: the collector, and the user's `Actor`."""
