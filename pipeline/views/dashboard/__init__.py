"""The live page: one more subscriber, and a web server on loopback."""
