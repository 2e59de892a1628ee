"""The torch modules from which the agents are built."""
