"""Installs vLLM and the servers on this machine."""
