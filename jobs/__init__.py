"""What a job is. No database, queue or HTTP."""
