from tests.support.real import shortcuts_of


def test_a_rerankers_shortcuts_agree_with_this_version(cluster):
    with cluster.serving("ranker"):
        shortcuts = shortcuts_of(cluster.client, "ranker")
    assert shortcuts == {name: {"state": "on", "reason": None} for name in ("classify", "rerank", "first_token")}
