from contextlib import ExitStack
from functools import cache

import pytest

from tests.released.golden import opened


@pytest.fixture(scope="package")
def open_release(tmp_path_factory):
    """Each is opened once, for every test that asks."""
    with ExitStack() as stack:
        yield cache(lambda commit: stack.enter_context(opened(commit, tmp_path_factory.mktemp("released"))))
