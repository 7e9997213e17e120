"""A schema as a form to fill in: the text that every answer has, and the places where the model decides.

The JSON is written on one line, as `json.dumps` writes it. Each property is tokenized apart, from the space before it.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from headrace.jobs.closed_values import allowed

_NOTES = {"title", "description", "default", "examples", "$schema", "$comment"}
_DEFINITIONS = ("$defs", "definitions")
_OF_OBJECT = {"type", "properties", "required", "additionalProperties", *_DEFINITIONS, *_NOTES}
_LISTING = {"enum", "const", "anyOf", "$ref"}
_TYPES = {str: {"string"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}, type(None): {"null"}}
_TYPES |= {list: {"array"}, dict: {"object"}}
# vLLM picks a grammar backend by the keywords of a whole schema, and every backend enforces these.
_USUAL = _OF_OBJECT | _LISTING | {"items"}
_USUAL |= {"minLength", "maxLength", "minimum", "maximum", "minItems", "maxItems"}
_BEFORE_A_PROPERTY = "1,"

Schema = dict[str, Any]
Encode = Callable[[str], list[int]]


class Unusual(Exception):
    """The schema is left to the grammar."""


@dataclass
class Node:
    """After the `forced` tokens comes one of the `branches`, or with none, the end of a property that reads `text`."""

    forced: list[int]
    branches: dict[int, "Node"] = field(default_factory=dict)
    text: str = ""


class Closed(NamedTuple):
    """Neighbouring properties that each have only a few values."""

    trees: list[Node]
    most_tokens: int


class Free(NamedTuple):
    """Neighbouring properties that a grammar writes. `text` and its tokens go up to the first value."""

    text: str
    tokens: list[int]
    structural_tag: str

    @property
    def most_tokens(self) -> int:
        """Beside the values, there is the token that ends the request."""
        return len(self.tokens) + 1


class _Property(NamedTuple):
    lead: str
    schema: Schema
    values: list[object] | None
    trail: str


def form_of(schema: Schema, encode: Encode, most_branches: int) -> list[Closed | Free]:
    """Raises Unusual."""
    properties = list(_properties(schema))
    if not any(each.values for each in properties):
        raise Unusual
    definitions = {name: schema[name] for name in _DEFINITIONS if name in schema}
    return [
        _closed(list(run), encode, most_branches) if is_closed else _free(list(run), encode, definitions)
        for is_closed, run in groupby(properties, lambda each: bool(each.values))
    ]


def _properties(schema: Schema) -> Iterator[_Property]:
    properties = schema.get("properties")
    is_plain = schema.get("type") == "object" and _OF_OBJECT.issuperset(schema) and _is_usual(schema)
    # Whether to write an optional or a further property is the model's choice.
    if not (is_plain and properties and set(schema.get("required", ())) == set(properties)):
        raise Unusual
    if schema.get("additionalProperties", False) is not False:
        raise Unusual
    by_name = allowed(schema)
    for n, (name, part) in enumerate(properties.items(), 1):
        lead = f"{'{' if n == 1 else ' '}{_spelled(name)}:"
        yield _Property(lead, part, by_name[name].values, "}" if n == len(properties) else ",")


def _is_usual(part: object) -> bool:
    if not (isinstance(part, dict) and _USUAL.issuperset(part)):
        return False
    if not (_LISTING.isdisjoint(part) or _lists_only(part)):
        return False
    # A part is taken out of its schema with only the definitions.
    if "$ref" in part and not part["$ref"].startswith(tuple(f"#/{name}/" for name in _DEFINITIONS)):
        return False
    named = [each for key in ("properties", *_DEFINITIONS) for each in part.get(key, {}).values()]
    others = [part[key] for key in ("items", "additionalProperties") if not isinstance(part.get(key, False), bool)]
    return all(map(_is_usual, [*named, *part.get("anyOf", ()), *others]))


def _lists_only(part: Schema) -> bool:
    """Whether nothing rules out a value that the part's enum, options or reference give."""
    others = part.keys() - _NOTES
    if others - {"type"} not in ({"enum"}, {"const"}) or "type" not in part:
        return len(others) == 1
    kinds = {part["type"]} if isinstance(part["type"], str) else set(part["type"])
    return all(kinds & _TYPES[type(value)] for value in (part["enum"] if "enum" in part else [part["const"]]))


def _spelled(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _tokens(text: str, encode: Encode) -> list[int]:
    """Some tokenizers put a space before a text, so a later property is tokenized after something else."""
    if text.startswith("{"):
        return encode(text)
    before, whole = encode(_BEFORE_A_PROPERTY), encode(_BEFORE_A_PROPERTY + text)
    if whole[: len(before)] != before:
        raise Unusual
    return whole[len(before) :]


def _closed(properties: list[_Property], encode: Encode, most_branches: int) -> Closed:
    trees, most_tokens = [], 0
    for each in properties:
        texts = {f"{each.lead} {_spelled(value)}{each.trail}" for value in each.values or ()}
        spellings = {tuple(_tokens(text, encode)): text for text in sorted(texts)}
        if len(spellings) < len(texts):  # The tokenizer cannot tell two values apart.
            raise Unusual
        trees.append(_tree(spellings, most_branches))
        most_tokens += max(map(len, spellings))
    return Closed(trees, most_tokens)


def _tree(spellings: dict[tuple[int, ...], str], most_branches: int) -> Node:
    first, last = min(spellings), max(spellings)
    if first == last:
        return Node(list(first), text=spellings[first])
    shared = next((n for n, pair in enumerate(zip(first, last, strict=False)) if pair[0] != pair[1]), None)
    if shared is None:  # One value's tokens are the start of another's.
        raise Unusual
    rests: dict[int, dict[tuple[int, ...], str]] = {}
    for tokens, text in spellings.items():
        rests.setdefault(tokens[shared], {})[tokens[shared + 1 :]] = text
    if len(rests) > most_branches:
        raise Unusual
    return Node(list(first[:shared]), {token: _tree(rest, most_branches) for token, rest in rests.items()})


def _free(properties: list[_Property], encode: Encode, definitions: Schema) -> Free:
    elements: list[Schema] = []
    before = " "
    for each, following in zip(properties, [*properties[1:], None], strict=True):
        elements += [_constant(before), {"type": "json_schema", "json_schema": each.schema | definitions}]
        before = f"{each.trail}{following.lead} " if following else each.trail
    tag = {"type": "structural_tag", "format": {"type": "sequence", "elements": [*elements, _constant(before)]}}
    lead = properties[0].lead
    return Free(lead, _tokens(lead, encode), json.dumps(tag))


def _constant(text: str) -> Schema:
    return {"type": "const_string", "value": text}


class Walk:
    """One row's way through some closed properties. `forced` and `options` are those of its next turn."""

    def __init__(self, closed: Closed) -> None:
        self.text = ""
        # The tokens so far, with `forced`.
        self.tokens: list[int] = []
        self.forced: list[int] = []
        self.options: dict[int, Node] = {}
        self._trees = closed.trees[::-1]
        self._enter(self._trees.pop())

    @property
    def is_last_turn(self) -> bool:
        return not any(node.branches for node in [*self.options.values(), *self._trees])

    def choose(self, token: int) -> None:
        self.tokens.append(token)
        self._enter(self.options[token])

    def _enter(self, node: Node) -> None:
        self.forced = list(node.forced)
        while not node.branches:
            self.text += node.text
            if not self._trees:
                break
            node = self._trees.pop()
            self.forced += node.forced
        self.tokens += self.forced
        self.options = node.branches
