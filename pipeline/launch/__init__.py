"""Setting runs in motion: preparing them, child processes, services and the local driver."""
