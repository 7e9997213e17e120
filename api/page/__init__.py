"""The status page's static files."""
