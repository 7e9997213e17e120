"""Finds the service that a command talks to, or starts a private one."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.local.home import borrow_local_service

if TYPE_CHECKING:
    from headrace.base.settings import Settings
    from headrace.client import Client


def connect() -> "Client":
    from headrace.client import Client

    borrow_local_service(unless_set="HEADRACE_URL")
    return _for_a_terminal(Client())


def connect_privately(settings: "Settings", folder: Path) -> "Client":
    from headrace.cli.progress import tell_above_bar
    from headrace.client.client import PrivateClient
    from headrace.client.private import PrivateService

    models = list(settings.models)
    service = PrivateService(
        models, show_start=True, folder=folder, variables=settings.variables(), tell=tell_above_bar
    )
    return _for_a_terminal(PrivateClient(service))


def _for_a_terminal(client: "Client") -> "Client":
    client._shows_uploads = sys.stderr.isatty()
    return client
