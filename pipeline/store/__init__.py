"""Talks to Redis: connections, Lua scripts and key names. It also guards secrets and files."""
