"""The learning algorithms, one to a file, and what they share."""
