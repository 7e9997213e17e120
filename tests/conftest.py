import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from headrace.local.install.builds import PINNED
from tests.support.cluster import outside_env

# The tests of a group share their servers and models, so they run in order in one process. A test's group is the
# longest of these paths that it is under, or else its file. Long groups start first, so the processes end together.
GROUPS = (
    "engine",
    "gpu_runner",
    "engine/test_kinds.py",
    "workers/inference",
    "api",
    "packaging",
    "api/page",
    "workers",
    "gpu_runner/test_with_adapter.py",
    "gpu_runner/test_families.py",
    "workers/engines",
    "local",
    "workers/coordinator",
    "client",
    "storage",
    "released",
    "cli",
)

# Collection imports 7,000 modules, and searching them for cycles again and again would take a third of its time.
gc.set_threshold(50_000)

pytest.register_assert_rewrite("tests.support.batches", "tests.support.messages", "tests.support.real")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell ignores SIGINT in a background command. The programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

for name in os.environ.keys() - outside_env().keys():
    del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--vllm", default=PINNED, help="The version of PyPI's vLLM that tests/gpu_runner runs on.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=lambda item: (*GROUPS, _group(item)).index(_group(item)))
    gc.freeze()


def _group(item):
    path = item.path.relative_to(Path(__file__).parent)
    return next((str(part) for part in (path, *path.parents) if str(part) in GROUPS), str(path))
