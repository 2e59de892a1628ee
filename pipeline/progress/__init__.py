"""Progress events: their fields, publishing, subscribing and episode metrics."""
