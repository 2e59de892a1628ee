"""Shows runs and their progress in a terminal or a notebook."""
