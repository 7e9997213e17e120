"""Opens the answer of a row that thinks and then gives one of some labels.

Right after its thinking, a model means to write a new line and often a sentence, so a label there is close to a guess.
The constraint therefore has it write an opening before the label, and the reply leaves the opening out.
"""

import msgspec

from headrace.jobs.endpoints import Body
from headrace.jobs.records import Reply

_OPENING = "Answer: "


def has_labels(body: Body) -> bool:
    match body.get("structured_outputs"):
        case {"choice": [*labels]} if not body.get("tools"):
            return all(isinstance(label, str) for label in labels)
    return False


def opened(body: Body, gap: str) -> Body:
    constraint = body["structured_outputs"]
    labels = [gap + _OPENING + label for label in constraint["choice"]]
    return body | {"structured_outputs": constraint | {"choice": labels}}


def without_opening(reply: Reply) -> Reply:
    if not reply.ok:
        return reply
    parsed = msgspec.json.decode(reply.body)
    for choice in parsed["choices"]:
        if text := choice["message"]["content"]:
            choice["message"]["content"] = text.lstrip("\n").removeprefix(_OPENING)
    return Reply(200, msgspec.json.encode(parsed))
