"""Prefixes shared to the token, on the scheduler that GPU users get."""

from tests.engine.test_prefixes import *  # noqa: F403
