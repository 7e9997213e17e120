"""The order in which rows run.

Sorting prompts walks their prefix tree depth first, with a node for each block of text. Any depth-first order computes
each prefix once, so a node's branches can be reordered: to keep slow sampler settings together, and start long rows
first.
"""

from bisect import bisect_left
from itertools import chain

import msgspec

from headrace.base.errors import BadRow
from headrace.formats import jsontext
from headrace.jobs.endpoints import Body, Endpoint, guided
from headrace.jobs.records import Task

BLOCK_BYTES = 64
# A GPU reads about this many bytes of prompt in the time that it writes one token.
_BYTES_PER_TOKEN_WRITTEN = 32

# Each group of settings slows every row in the same engine step, and each group in a different way.
_SLOW_SETTINGS = (
    ("seed",),
    ("presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias", "min_p", "bad_words"),
    ("response_format", "structured_outputs", "output_config", *guided.SUCCESSORS),
    ("logprobs", "top_logprobs", "prompt_logprobs"),
)
_ANY_SLOW = frozenset(name for group in _SLOW_SETTINGS for name in group)
# This placeholder stands for the prompt in the rest of a request. No JSON text has this byte.
_HOLE = b"\0"
_RAW_HOLE = msgspec.Raw(_HOLE)


class Row(msgspec.Struct, array_like=True, gc=False):
    """A request as the planner sorts it. `text` is what the model reads: `lead` bytes, and then the prompt."""

    text: bytes
    rest: bytes
    number: int
    id: bytes
    lead: int
    foldable: bool
    sampler: int
    output_tokens: int

    def size(self) -> int:
        return len(self.text) + len(self.rest) + len(self.id)

    def request(self) -> bytes:
        return self.rest.replace(_HOLE, self.text[self.lead :])


class Splitter:
    """Most requests differ from the one before only in their prompt, so the rest is analysed only on a change."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._rest = b""

    def row(self, number: int, row_id: bytes, body: Body) -> Row:
        """Raises BadRow."""
        name = self._endpoint.prompt_name(body)
        settings = {**body, name: _RAW_HOLE} if name in body else body
        try:
            prompt, rest = msgspec.json.encode(body.get(name)), msgspec.json.encode(settings)
        except UnicodeEncodeError:
            raise BadRow(
                f"The request holds a lone surrogate, {jsontext.lone_surrogate(body)}: half of a character, "
                "left where text was cut. Remove it.",
                code="lone_surrogate",
            ) from None
        if rest != self._rest:
            self._lead = self._endpoint.lead(settings)
            self._foldable = self._endpoint.has_one_answer(settings)
            self._sampler = _sampler_class(settings)
            self._tokens = self._endpoint.output_tokens(settings)
            self._rest = rest
        text = self._lead + prompt
        return Row(text, self._rest, number, row_id, len(self._lead), self._foldable, self._sampler, self._tokens)


def _sampler_class(body: Body) -> int:
    """A bit mask: whether the request samples, and which groups of slow settings it uses."""
    sampled = int(body.get("temperature") != 0)
    if _ANY_SLOW.isdisjoint(body):
        return sampled
    return sampled + sum(2 << n for n, group in enumerate(_SLOW_SETTINGS) if any(map(body.get, group)))


class Entry(msgspec.Struct, gc=False):
    """A task on its way to a shard.

    `shared` counts the blocks that it shares with the entry before it, and `length` the bytes that the model reads.
    """

    task: Task
    shared: int
    length: int
    sampler: int
    output_tokens: int


def costs(entries: list[Entry]) -> list[int]:
    """An estimate of each entry's work, in tokens written."""
    return [
        1 + entry.output_tokens + max(entry.length - entry.shared * BLOCK_BYTES, 0) // _BYTES_PER_TOKEN_WRITTEN
        for entry in entries
    ]


def shared_blocks(one: bytes, other: bytes, guess: int = 0, block: int = BLOCK_BYTES) -> int:
    """The length of two texts' common prefix, in blocks. A right guess saves the binary search."""
    end = guess * block
    if one[end : end + block] != other[end : end + block] and one[:end] == other[:end]:
        return guess
    ends = range(block, len(one) + block, block)
    return bisect_left(ends, True, key=lambda end: one[:end] != other[:end])


class _Node(msgspec.Struct, gc=False):
    depth: int
    branches: list[list[Entry]]


def arrange(entries: list[Entry]) -> list[Entry]:
    """Reorder the branches of entries that are sorted by prompt, and correct `shared` to match."""
    if len({(entry.sampler, entry.output_tokens) for entry in entries}) == 1:
        return entries
    before = entries[0].shared
    shared_with_next = [*(entry.shared for entry in entries[1:]), 0]
    root = _Node(0, [])
    path = [root]
    for entry, next_shared in zip(entries, shared_with_next, strict=True):
        branch = [entry]
        while path[-1].depth > next_shared:
            node = path.pop()
            node.branches.append(branch)
            branch = _join(node)
        if path[-1].depth < next_shared:
            path.append(_Node(next_shared, []))
        path[-1].branches.append(branch)
    ordered = _join(root)
    ordered[0].shared = min(before, ordered[0].length // BLOCK_BYTES)
    return ordered


def _join(node: _Node) -> list[Entry]:
    """The entries under a node. Branches are ranked by their first entry's sampler class, and then by its length."""
    node.branches.sort(key=lambda branch: (branch[0].sampler, branch[0].output_tokens), reverse=True)
    for branch in node.branches:
        branch[0].shared = node.depth
    return list(chain.from_iterable(node.branches))
