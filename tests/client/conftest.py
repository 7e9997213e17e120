"""The client runs against the same service as the api's tests."""

import pytest

from headrace.client import Client
from tests.api.conftest import cluster, service  # noqa: F401


@pytest.fixture
def client(cluster, tmp_path, monkeypatch):  # noqa: F811
    """An owner of its own, whose files and jobs can be counted."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with Client(cluster.url, cluster.key_for(tmp_path.name)) as client:
        yield client
