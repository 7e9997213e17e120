"""Runs the whole service on this machine."""
