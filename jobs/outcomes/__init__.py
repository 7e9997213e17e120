"""What came of a job's rows: verdicts, counts and result columns."""
