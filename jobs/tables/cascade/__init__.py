"""A table job with `agreement`, whose rows are held back and planned in rounds."""
