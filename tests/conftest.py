import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from headrace.local.install.builds import PINNED
from tests.support.cluster import outside_env

# So that the two processes end together.
LONGEST_FIRST = ("workers", "gpu_runner", "engine", "api", "packaging", "storage", "local")

pytest.register_assert_rewrite("tests.support.batches", "tests.support.messages", "tests.support.real")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in os.environ.keys() - outside_env().keys():
    del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--vllm", default=PINNED, help="The version of PyPI's vLLM that tests/gpu_runner runs on.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A top folder's tests share their servers, so they run in order in one process."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=lambda item: (*LONGEST_FIRST, _group(item)).index(_group(item)))


def _group(item):
    folder = item.path.relative_to(Path(__file__).parent).parts[0]
    return "api" if folder in ("cli", "client") else folder
