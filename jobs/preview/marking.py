"""Finds what Headrace added to a previewed prompt, so that it can be told from the user's own words."""

from typing import TypedDict

from headrace.jobs.endpoints import Body
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.chat_template import text_of
from headrace.jobs.prompts.framing import split_system
from headrace.jobs.prompts.instructions import wording_for
from headrace.jobs.prompts.prefixes import Prefixes


class Added(TypedDict):
    """The text that was added at the start of a message, and at its end. `before` may be the whole message."""

    before: str
    after: str


def additions(messages: list[Body], options: JobOptions, prefixes: Prefixes) -> list[Added]:
    """What was added to each message."""
    by_role = prefixes.needed_by(options.templates())
    wording = wording_for(options)
    system, turns = split_system(messages)
    rehearsed = 0 if options.examples else len(wording.turns)
    added = [Added(before="", after="") for _ in system]
    for number, turn in enumerate(turns):
        text, is_last = text_of(turn), number == len(turns) - 1
        if number < rehearsed or (wording.opening and is_last):
            before, after = text, ""
        elif turn["role"] == "assistant" and wording.opening:
            before, after = wording.opening.before, wording.opening.after
        elif turn["role"] == "user" and options.is_constrained:
            before, after = wording.ahead if number == 0 else "", wording.behind
        else:
            before, after = by_role.get("query" if turn["role"] == "query" else "user", ""), ""
        before = before if text.startswith(before) else ""
        added.append(Added(before=before, after=after if text[len(before) :].endswith(after) else ""))
    return added
