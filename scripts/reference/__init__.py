"""Makes the generated parts of `docs/reference/`, with a module for each page."""
