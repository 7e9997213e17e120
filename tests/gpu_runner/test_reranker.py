"""A reranker's shortcuts, on the model runner that GPU users get."""

from tests.engine.test_reranker import *  # noqa: F403
