"""Finds and checks the functions of a goal environment, which hindsight replay needs."""
