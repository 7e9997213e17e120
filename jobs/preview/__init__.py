"""What a job would do, and how long that would take."""
