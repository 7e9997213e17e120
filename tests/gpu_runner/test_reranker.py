"""Embedders and rerankers, on the model runner that GPU users get."""

from tests.engine.test_reranker import *  # noqa: F403
from tests.engine.test_reranker import check_against_transformers


def test_qwen3_embedding_takes_dimensions_by_its_files_alone(version, tmp_path):
    check_against_transformers(version, "embedder", tmp_path)
