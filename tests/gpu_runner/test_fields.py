"""The request fields of the vLLM that GPU users get."""

from tests.engine.test_fields import *  # noqa: F403
