"""Bytes to rows and back, with no idea of a job."""
