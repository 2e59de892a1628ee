"""The roles that gather experience: the collector, and the user's `Actor`.

Each is a short loop round a `Rollout`, which chooses actions and turns steps into blocks of rows.
"""
