"""Seeded rows, in the shapes that jobs have."""

import random

from tests.support.prefixes.driver import Row

_ENDING = [2, 3, 1, 4, 3]


def _words(rng, count, kinds=30_000):
    return [rng.randrange(kinds) + 10 for _ in range(count)]


def _message(rng):
    """As in real messages, a few openings are common."""
    opening = [int(rng.paretovariate(0.8)) for _ in range(4)]
    return opening + _words(rng, rng.randint(4, 14))


def labelling(head):
    """Sessions behind one long prompt, sorted only by their first word."""
    rng = random.Random(head)
    system = _words(rng, head)
    messages = sorted((_message(rng) for _ in range(320)), key=lambda message: message[0])
    return [Row(system + message + _ENDING, turns=[[7]] * rng.randint(1, 2)) for message in messages]


def short_prompts():
    rng = random.Random(0)
    head = _words(rng, 12)
    return [Row(head + _words(rng, 16, 300) + _ENDING) for _ in range(600)]


def articles():
    rng = random.Random(0)
    head = _words(rng, 24)
    texts = [head + _words(rng, rng.randint(450, 800)) for _ in range(12)]
    return [Row(text + _message(rng) + _ENDING, max_tokens=8) for text in texts for _ in range(8)]


def tangle(seed, marked=0.9):
    """Rows of every kind that branch from each other anywhere, and often repeat."""
    rng = random.Random(seed)
    prompts, rows = [[]], []
    for _ in range(150):
        stem = rng.choice(prompts[-8:])
        prompt = (stem[: rng.randint(len(stem) // 2, len(stem))] + _words(rng, rng.choice([0, 3, 40]), 3))[:150]
        prompts.append(prompt or [10])
        row = Row(prompts[-1], rng.choice([1, 3, 40]), marked=rng.random() < marked)
        row.salt = rng.choice([None, None, None, "salt"])
        row.adapter = rng.choice([None, None, None, None, "one/folder", "another/folder"])
        row.embeds = rng.random() < 0.1
        rows.append(row)
    return rows


def tangled_sessions(seed):
    rng = random.Random(seed)
    rows = [row for row in tangle(seed) if not row.embeds]
    for row in rows:
        row.max_tokens = 1
        row.turns = [_words(rng, rng.randint(0, 9), 3) for _ in range(rng.randint(0, 3))]
    return rows


def fewest_tokens(rows):
    """The size of the tree of the prompts, where a row computes at least its last token; and what comes after them."""
    root, prompt_tokens = {}, 0
    for row in rows:
        node, new = root, 0
        for token in row.prompt:
            new += token not in node
            node = node.setdefault(token, {})
        prompt_tokens += max(new, 1)
    return prompt_tokens, sum(row.max_tokens - 1 + sum(1 + len(turn) for turn in row.turns) for row in rows)
