"""What all routes share: access, limits, uploads, downloads and errors."""
