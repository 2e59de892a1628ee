"""Reaching Redis: connections, key names, the format version and the embedded server."""
