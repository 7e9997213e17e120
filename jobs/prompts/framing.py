"""Puts a job's instruction and earlier turns around each row's own messages."""

from headrace.jobs.endpoints import Body
from headrace.jobs.prompts.instructions import Wording

# An example's messages, and its answer.
Exchange = tuple[list[Body], str]


class Frame:
    """The instruction is in a user's turn, since a system message would replace the model's own, if it takes one."""

    def __init__(self, wording: Wording, examples: list[Exchange]) -> None:
        self._wording = wording
        self._turns = [] if examples else list(wording.turns)
        for asked, answer in examples:
            written = wording.opening.answers([answer])[0] if wording.opening else answer
            self._turns += [*self._closed(asked), {"role": "assistant", "content": written}]

    def __bool__(self) -> bool:
        return bool(self._wording.ahead or self._wording.behind or self._turns)

    def around(self, messages: list[Body]) -> list[Body]:
        system, own = split_system(messages)
        return [*system, *self._opened([*self._turns, *self._closed(own)])]

    def _opened(self, turns: list[Body]) -> list[Body]:
        text = self._wording.ahead
        if not text:
            return turns
        if turns and turns[0]["role"] == "user":
            return [turns[0] | {"content": _joined(text, turns[0].get("content"))}, *turns[1:]]
        return [{"role": "user", "content": text}, *turns]

    def _closed(self, turns: list[Body]) -> list[Body]:
        text = self._wording.behind
        if not text:
            return turns
        if turns and turns[-1]["role"] == "user":
            return [*turns[:-1], turns[-1] | {"content": _joined(turns[-1].get("content"), text)}]
        return [*turns, {"role": "user", "content": text}]


def split_system(messages: list[Body]) -> tuple[list[Body], list[Body]]:
    """A chat's opening system messages, and the rest."""
    roles = [message["role"] for message in messages]
    start = next((n for n, role in enumerate(roles) if role not in ("system", "developer")), len(roles))
    return messages[:start], messages[start:]


def _joined(first: object, second: object) -> object:
    """Each is a message's content, which may be a list of parts."""
    if isinstance(first, list) or isinstance(second, list):
        return [*_as_parts(first), *_as_parts(second)]
    return "\n\n".join(str(text) for text in (first, second) if text)


def _as_parts(content: object) -> list[object]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]
