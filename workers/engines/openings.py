"""Makes a row's constraint write words around its label, and leaves those words out of the reply."""

from headrace.jobs.endpoints import BY_PATH, CHAT, Body
from headrace.jobs.endpoints.opening import Opening

# For a row that thinks and has no opening of its own. After its thinking, a model means to write a sentence.
AFTER_THINKING = Opening("Answer: ", "")


def has_labels(body: Body) -> bool:
    match body.get("structured_outputs"):
        case {"choice": [*labels]} if not body.get("tools"):
            return all(isinstance(label, str) for label in labels)
    return False


def wrapped(body: Body, words: Opening) -> Body:
    """The words do not count against a cap that was set for a bare label. No token is shorter than a character."""
    constraint = body["structured_outputs"]
    room = len(words.before + words.after)
    caps = {name: body[name] + room for name in BY_PATH[CHAT].cap_fields if type(body.get(name)) is int}
    return body | caps | {"structured_outputs": constraint | {"choice": words.answers(constraint["choice"])}}


def unwrap(reply: Body, words: Opening) -> None:
    for choice in reply["choices"]:
        message = choice.get("message") or {}
        if isinstance(message.get("content"), str):
            message["content"] = words.label_in(message["content"])
