"""Finds the service that a command talks to."""

import sys
from typing import TYPE_CHECKING

from headrace.local.home import borrow_local_service

if TYPE_CHECKING:
    from headrace.client import Client


def connect() -> "Client":
    from headrace.client import Client

    borrow_local_service(unless_set="HEADRACE_URL")
    client = Client()
    client._shows_uploads = sys.stderr.isatty()
    return client
