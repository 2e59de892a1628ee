"""Measures learning from recorded data. `docs/offline.md` has the method and the figures."""
