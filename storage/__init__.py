"""Postgres, the object store and the ticket queue."""
