"""Commands, the HTTP client and the private stack."""
