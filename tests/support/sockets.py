"""Telling when a server that a test started is up."""

import socket


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
