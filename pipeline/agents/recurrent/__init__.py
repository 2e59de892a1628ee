"""Memory for the built-in agents, learned from stored sequences (Kapturowski et al. 2019)."""
