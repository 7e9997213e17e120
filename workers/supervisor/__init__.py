"""A worker with several models, which take turns on its device."""
