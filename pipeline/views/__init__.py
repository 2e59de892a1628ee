"""What people read: the terminal, HTML, CSV and TensorBoard."""
