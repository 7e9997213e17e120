"""A folder of documents, pictures or sounds, read as a row for each file or page."""
