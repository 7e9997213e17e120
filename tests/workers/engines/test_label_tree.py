import asyncio
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.workers.engines.vllm.label_tree import LabelTree
from headrace.workers.engines.vllm.logprobs_lock import LogprobsLock

ENDS = [0, 1]


def score(labels, wanted, odds, encode=str.encode):
    """`odds` gives a token's probability after some text. Returns the scores, and the texts that were asked about."""
    asked = []

    async def ask(prefix, tokens):
        asked.append(bytes(prefix))
        return {token: math.log(odds(bytes(prefix), token)) - 5000 for token in tokens}

    return asyncio.run(LabelTree(labels, encode, ENDS).score(wanted, ask)), asked


def by_hand(prefix, token):
    table = {b"": {"c": 0.06, "r": 0.02}, b"ca": {"r": 0.3, "s": 0.1}, b"car": {"\0": 0.1, "\1": 0.1, "d": 0.6}}
    return table[prefix][chr(token)]


LABELS = ["car", "card", "cash", "refund"]


def test_labels_that_share_their_start_or_are_anothers_start():
    scores, asked = score(LABELS, LABELS, by_hand)
    assert scores == pytest.approx({"car": 9 / 64, "card": 27 / 64, "cash": 3 / 16, "refund": 1 / 4})
    assert asked == [b"", b"ca", b"car"]


def test_one_label_asks_only_about_its_own_forks():
    assert score(LABELS, ["refund"], by_hand) == (pytest.approx({"refund": 1 / 4}), [b""])
    assert score(["only"], ["only"], by_hand) == ({"only": 1}, [])


def test_labels_that_are_spelled_alike_share_their_probability():
    labels = ["Card", "card", "refund"]
    scores, _ = score(labels, labels, by_hand, lambda label: label.lower().encode())
    assert scores == pytest.approx({"Card": 3 / 8, "card": 3 / 8, "refund": 1 / 4})


@given(st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=20, unique=True))
def test_scores_sum_to_one(labels):
    scores, _ = score(labels, labels, lambda prefix, token: (sum(prefix) * 31 + token) % 17 + 1)
    assert sum(scores.values()) == pytest.approx(1)


def test_two_kinds_of_logprobs_never_overlap_and_neither_starves():
    inside, seen = [], []

    async def request(lock, kind):
        async with lock.held_for(kind):
            inside.append(kind)
            seen.append("".join(map(str, inside)))
            await asyncio.sleep(0.01)
            inside.remove(kind)

    async def main():
        lock = LogprobsLock(is_needed=True)
        await asyncio.gather(*(request(lock, kind) for kind in "aabba"))

    asyncio.run(main())
    assert seen == ["a", "aa", "b", "bb", "a"]
