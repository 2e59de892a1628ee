"""A home's embedded Redis and Prefect servers, and their keeper."""
