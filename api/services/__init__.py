"""What the routes do, with no HTTP."""
