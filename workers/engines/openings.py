"""Makes a row's constraint write words around its label, and leaves those words out of the reply."""

from headrace.jobs.endpoints import Body
from headrace.jobs.endpoints.opening import Opening

# For a row that thinks and has no opening of its own. After its thinking, a model means to write a sentence.
AFTER_THINKING = Opening("Answer: ", "")


def has_labels(body: Body) -> bool:
    match body.get("structured_outputs"):
        case {"choice": [*labels]} if not body.get("tools"):
            return all(isinstance(label, str) for label in labels)
    return False


def wrapped(body: Body, words: Opening) -> Body:
    constraint = body["structured_outputs"]
    return body | {"structured_outputs": constraint | {"choice": list(map(words.around, constraint["choice"]))}}


def unwrap(reply: Body, words: Opening) -> None:
    for choice in reply["choices"]:
        message = choice.get("message") or {}
        if isinstance(message.get("content"), str):
            message["content"] = _label_in(message["content"], words)


def _label_in(text: str, words: Opening) -> str:
    # A reasoning parser may have dropped the blank lines.
    if words.before:
        text = text.lstrip("\n").removeprefix(words.before.lstrip("\n"))
    # An answer that reached its cap may have only the start of the closing words.
    endings = (words.after[:size] for size in range(len(words.after), -1, -1))
    return text.removesuffix(next(filter(text.endswith, endings)))
