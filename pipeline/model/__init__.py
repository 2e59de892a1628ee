"""An agent with all that surrounds it: normalization, batching, a backend and exports."""
