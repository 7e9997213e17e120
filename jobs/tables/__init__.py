"""Table jobs: reading tables, rendering prompts and writing results."""
