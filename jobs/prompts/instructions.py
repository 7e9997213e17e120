"""What `instruct` adds to a prompt. `benchmarks.quality` measures it, and docs/benchmarks.md says how it was chosen."""

import json

from headrace.jobs.endpoints import Body
from headrace.jobs.endpoints.opening import Opening
from headrace.jobs.options import JobOptions

_OPENING = Opening('The label that fits best is "', '".')
# More would leave a small model's context no room for the row.
MOST_CHARACTERS = 20_000
_MOST_REHEARSED = 20
# With these in `params`, the user has taken charge of how the answer starts, or it may be no label.
_OWN_START = ("continue_final_message", "echo", "tools")

# A user's messages, and the answer that the model is shown to have given.
Exchange = tuple[list[Body], str]


def opening_for(options: JobOptions) -> Opening | None:
    has_own_start = any(map(options.params.get, _OWN_START)) or options.params.get("add_generation_prompt") is False
    return _OPENING if options.instruct and options.choices and not has_own_start else None


def is_too_long(options: JobOptions) -> bool:
    return options.instruct and len(_whole_instruction(options)) > MOST_CHARACTERS


def _instruction(options: JobOptions) -> str:
    if not options.instruct:
        return ""
    if is_too_long(options):
        return "Answer with one label." if options.choices else "Answer in JSON."
    return _whole_instruction(options)


def _whole_instruction(options: JobOptions) -> str:
    if options.schema is not None:
        return f"Answer in JSON that follows this schema: {json.dumps(options.schema, ensure_ascii=False)}"
    if not options.choices:
        return ""
    if not options.descriptions:
        return "Answer with one of these labels: " + ", ".join(f'"{label}"' for label in options.labels) + "."
    lines = (f'"{label}": {options.descriptions.get(label, "")}'.removesuffix(": ") for label in options.labels)
    return "\n".join(["Answer with one of these labels:", *lines])


def _rehearsal(options: JobOptions) -> list[Exchange]:
    """A turn for each label. A small model that has written every label once no longer favours one of them."""
    if not opening_for(options) or len(options.labels) > _MOST_REHEARSED or is_too_long(options):
        return []
    cues = ((options.descriptions.get(label) or label.replace("_", " "), label) for label in options.labels)
    return [([{"role": "user", "content": cue}], label) for cue, label in cues]


class Preamble:
    """The instruction and the earlier turns, which go ahead of every row's own messages."""

    def __init__(self, options: JobOptions, examples: list[Exchange]) -> None:
        self._instruction = _instruction(options)
        opening = opening_for(options) or Opening("", "")
        self._turns: list[Body] = []
        for asked, answer in examples or _rehearsal(options):
            self._turns += [*asked, {"role": "assistant", "content": opening.around(answer)}]

    def __bool__(self) -> bool:
        return bool(self._instruction or self._turns)

    def added_to(self, messages: list[Body]) -> list[Body]:
        system, own = split_system(messages)
        turns = [*self._turns, *own]
        # Some chat templates have no system role, and a system message would replace the model's own.
        if self._instruction and turns and turns[0]["role"] == "user":
            turns[0] = turns[0] | {"content": _after(self._instruction, turns[0].get("content"))}
        elif self._instruction:
            turns.insert(0, {"role": "user", "content": self._instruction})
        return [*system, *turns]


def split_system(messages: list[Body]) -> tuple[list[Body], list[Body]]:
    """A chat's opening system messages, and the rest."""
    roles = [message["role"] for message in messages]
    start = next((n for n, role in enumerate(roles) if role not in ("system", "developer")), len(roles))
    return messages[:start], messages[start:]


def _after(instruction: str, content: object) -> object:
    if isinstance(content, list):
        return [{"type": "text", "text": instruction}, *content]
    return f"{instruction}\n\n{content or ''}"
