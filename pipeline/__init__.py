"""The internals of replayflow. Only what the `replayflow` package exports is public."""
