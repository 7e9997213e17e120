"""Runs each engine in a process of its own, restarts it, and lets several models take turns on one device."""
