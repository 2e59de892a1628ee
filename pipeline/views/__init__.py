"""Shows runs to people: in a terminal, in a report, on the dashboard and in TensorBoard."""
