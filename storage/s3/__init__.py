"""The object store, which holds every file, plan and result."""
