"""Finding the service that a command talks to."""

from typing import TYPE_CHECKING

from headrace.local.home import borrow_local_service

if TYPE_CHECKING:
    from headrace.client import Client


def connect() -> "Client":
    from headrace.client import Client

    borrow_local_service(unless_set="HEADRACE_URL")
    return Client()
