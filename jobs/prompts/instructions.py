"""What `instruct` adds to a prompt. `benchmarks.quality` measures it, and docs/benchmarks.md says how it was chosen."""

import json
from itertools import chain
from typing import NamedTuple

from headrace.jobs.endpoints import Body
from headrace.jobs.endpoints.opening import Opening
from headrace.jobs.options import JobOptions
from headrace.jobs.prompts.spelling import respellings

# More would leave a small model's context no room for the row.
MOST_CHARACTERS = 20_000
# With more labels than this, a rehearsal makes a small model favour one of them.
_MOST_REHEARSED = 20
# Short answers are listed again for every row, so there may be only a few.
_MOST_SHORT_ANSWERS = 11
_SHORT_CHARACTERS = 3
_MOST_REPEATED_CHARACTERS = 600
# With these in `params`, the user has taken charge of how the answer starts, or it may be no label.
_OWN_START = ("continue_final_message", "echo", "tools")


class Wording(NamedTuple):
    # The text that goes ahead of the first turn, and the text that follows each row's.
    ahead: str = ""
    behind: str = ""
    # Earlier turns, for a job that has no examples.
    turns: tuple[Body, ...] = ()
    opening: Opening | None = None
    # Whether the labels or the schema were left out for their length.
    is_abridged: bool = False


def wording_for(options: JobOptions) -> Wording:
    if not (options.instruct and options.is_constrained):
        return Wording()
    if options.schema is not None:
        wording = _for_schema(options)
    elif _are_short_answers(options):
        wording = _for_short_answers(options.labels)
    else:
        wording = _for_names(options.labels, options.descriptions)
    if len(wording.ahead) + len(wording.behind) > MOST_CHARACTERS:
        brief = Wording(opening=Opening('The answer is "', '".')) if options.choices else Wording("Answer in JSON.")
        wording = brief._replace(is_abridged=True)
    if any(map(options.params.get, _OWN_START)) or options.params.get("add_generation_prompt") is False:
        wording = wording._replace(turns=(), opening=None)
    return wording


def _for_schema(options: JobOptions) -> Wording:
    """A model heeds a schema more when it follows the row's text, but it is then computed for each row."""
    text = f"Answer in JSON that follows this schema: {json.dumps(options.schema, ensure_ascii=False)}"
    is_repeated = len(text) <= _MOST_REPEATED_CHARACTERS and not options.examples
    return Wording(behind=text) if is_repeated else Wording(ahead=text)


def _are_short_answers(options: JobOptions) -> bool:
    """Whether the labels are like yes and no, A to D or 1 to 5, which mean nothing apart from the question."""
    labels = options.labels
    short = sum(len(label) <= _SHORT_CHARACTERS or label.lower() in ("true", "false") for label in labels)
    return not options.descriptions and len(labels) <= min(2 * short, _MOST_SHORT_ANSWERS)


def _for_short_answers(labels: list[str]) -> Wording:
    opening = Opening('{"answer": "', '"}', tuple(respellings(labels).items()))
    listed = " or ".join(f'"{spelling}"' for spelling in opening.spelled(labels))
    return Wording(behind=f"Answer {listed}.", opening=opening)


def _for_names(labels: list[str], descriptions: dict[str, str]) -> Wording:
    are_many = len(labels) > _MOST_REHEARSED
    opening = Opening('The label that fits best is "', '".', tuple(respellings(labels, as_words=are_many).items()))
    described = list(zip(opening.spelled(labels), map(descriptions.get, labels), strict=True))
    lines = [f'"{spelling}": {text}' if text else f'"{spelling}"' for spelling, text in described]
    listed = "\n" + "\n".join(lines) if descriptions else f" {', '.join(lines)}."
    if are_many:
        # A turn of its own sets a long list apart from the row.
        turns = _turns("", "I will.")
    else:
        # A small model that has written every label once no longer favours one of them.
        cues = (text or spelling.replace("_", " ") for spelling, text in described)
        turns = tuple(chain.from_iterable(map(_turns, cues, opening.answers(labels))))
    return Wording(f"Answer with one of these labels:{listed}", turns=turns, opening=opening)


def _turns(asked: str, answered: str) -> tuple[Body, ...]:
    return {"role": "user", "content": asked}, {"role": "assistant", "content": answered}
