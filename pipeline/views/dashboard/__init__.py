"""The dashboard: a live web page of all runs, and the server on loopback that feeds it."""
