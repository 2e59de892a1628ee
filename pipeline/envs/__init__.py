"""Steps environments. The subpackages make them, check them, and read their masks and goals."""
