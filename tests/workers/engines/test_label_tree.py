import asyncio
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.workers.engines.vllm.label_tree import LabelTree
from headrace.workers.engines.vllm.logprobs_lock import LogprobsLock
from headrace.workers.engines.vllm.property_scoring import add_confidences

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


def likeliest(labels, odds, can_pick=False):
    """The label, and each question that was put to the model."""
    asked = []

    async def ask(prefix, tokens):
        asked.append(bytes(prefix))
        return {token: math.log(odds(bytes(prefix), token)) for token in tokens}

    async def pick(prefix, tokens):
        asked.append("picked")
        return max(tokens, key=lambda token: odds(bytes(prefix), token))

    return asyncio.run(LabelTree(labels, str.encode, ENDS).likeliest(ask, pick if can_pick else None)), asked


def test_the_likeliest_label_need_not_begin_with_the_likeliest_token():
    def odds(prefix, token):
        return {b"": {"c": 0.6, "r": 0.4}, b"ca": {"r": 0.5, "s": 0.5}}[prefix][chr(token)]

    assert likeliest(["card", "cash", "refund"], odds, can_pick=True) == ("refund", [b"", b"ca"])


def test_a_fork_that_cannot_lead_to_the_likeliest_label_is_not_asked_about():
    assert likeliest([*LABELS, "return"], by_hand) == ("card", [b"", b"ca", b"car"])
    assert likeliest(["only"], by_hand, can_pick=True) == ("only", [])


def test_a_lone_fork_needs_no_logprobs():
    assert likeliest(["refund", "card"], by_hand, can_pick=True) == ("card", ["picked"])


@given(st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=20, unique=True), st.booleans())
def test_the_likeliest_label_has_the_top_score(labels, can_pick):
    def odds(prefix, token):
        return (sum(prefix) * 31 + token) % 17 + 1

    scores, _ = score(labels, labels, odds)
    assert scores[likeliest(labels, odds, can_pick)[0]] == pytest.approx(max(scores.values()))


def test_each_closed_property_is_scored_after_the_answer_so_far():
    text = '{ "note": "urgent: \\"yes\\"",\n "level" : 1, "urgent":true}'
    closed = [["urgent", [True, False]], ["level", [1, 10, 2]], ["absent", ["a", "b"]]]
    odds = {
        text[: text.index("1")]: {"1": 0.8, "2": 0.2},
        text[: text.index("1") + 1]: {",": 0.75, "0": 0.25},
        text[: text.index("true")]: {"t": 0.9, "f": 0.1},
    }

    async def ask(prefix, tokens):
        return {token: math.log(odds[bytes(prefix).decode()][chr(token)]) for token in tokens}

    whole, cut = ({"message": {"content": content}} for content in (text, text[:-1]))
    for choice in (whole, cut):
        asyncio.run(add_confidences(choice, closed, str.encode, set(ENDS), ask))
    assert whole["confidences"] == pytest.approx({"urgent": 0.9, "level": 0.6})
    assert (whole["confidence"], cut["confidence"]) == (pytest.approx(0.6), None)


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
