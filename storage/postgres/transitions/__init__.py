"""The only code that changes the status of a job or a shard. A change may lose a race, and then says so."""
