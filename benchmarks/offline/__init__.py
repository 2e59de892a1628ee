"""Measures learning from recorded data. `docs/guides/logs.md` has the method and the figures."""
