"""Warnings about labels that were probably mistyped. Each check is narrow, so that a real set of labels gets none."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

# The status page shows the warnings that start with these words beside the labels.
_LEAD = "Check the labels."
# In a longer list, one label that is unlike the rest is no sign of a slip.
_FEW_LABELS = 20

_SEPARATOR = re.compile(r"\w\W*?([;|\t\n\uff0c\uff1b\uff5c])\W*\w")
_ANY_SEPARATOR = re.compile(r"\w\W*?([,;|/\t\n\uff0c\uff1b\uff5c\u3001])\W*\w")
_CONJUNCTION = re.compile(r"(?:^| )(?:and|or|&) ")
# Only their familiarity tells these from the last two labels of `a, b and c`.
_PAIRS = re.compile(
    r"(food|health|home|science|arts?|terms|research|books|toys|law|sports?|travel|shipping|billing|returns|sales) \S+ "
    r"(drinks?|beverages?|dining|beauty|fitness|safety|wellness|garden|kitchen|tech(nology)?|nature|culture|crafts|"
    r"conditions|development|literature|games|order|outdoors|leisure|tourism|delivery|handling|payments|refunds|"
    r"exchanges|marketing)",
    re.IGNORECASE,
)

_QUOTES = "'\"`\u2018\u2019\u201c\u201d"
_QUOTED = re.compile(rf"(\w+ ?= ?)?[\[({{]? ?[{_QUOTES}].+[{_QUOTES}],? ?[\])}}]?")
_LONE_QUOTE = re.compile(r'["\u201c][^"\u201d]+|[^"\u201c]*[^\W\d]["\u201d]')
_BULLET = re.compile(r"([-*\u2013\u2014] +|[\u2022\u00b7\u25aa\u25e6\u25cf] *)\w")
_ENCLOSERS = ("[]", "()", "{}", "''", "\u2018\u2019")
_ABBREVIATION = re.compile(r".*\..*\.|(.* )?(misc|etc|inc|ltd|co|corp|dept|dr|prof|mrs?|ms|jr|sr)\.", re.IGNORECASE)
_SPACING = re.compile(r"\s+|(?<=[^\W\d])[-_](?=[^\W\d])")
_DESCRIBED = re.compile(r"(?P<name>[^:=]{1,40}?)(: |(?<=\D\D) [-=\u2013\u2014] )(?P<description>.+)")

_WORD = re.compile(r"[^\W_]+")
_MOST_WORDS = 4
# By difflib's measure, "netural" is this close to "neutral", and "charge" is not this close to "change".
_CLOSE = 0.85


def slips_in(labels: list[str], prompt: str) -> list[str]:
    """`prompt` is the text that every row's prompt has. There is at most one warning of each kind."""
    if len(labels) == 1:
        return [f"{_LEAD} {_only_label(labels[0])}"]
    kinds = [_run_together(labels), _last_two(labels), _stray_marks(labels), _twins(labels), _described(labels)]
    slips = (next(kind, None) for kind in [*kinds, _misspelled(labels, prompt)])
    return [f"{_LEAD} {slip}" for slip in slips if slip]


def _shown(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:80]}…")


def _only_label(label: str) -> str:
    only = f"{_shown(label)} is the only label, so every row will get it."
    found = _ANY_SEPARATOR.search(label)
    if found is None:
        return f"{only} Add the others, with commas between them."
    if found[1] == ",":
        return f"{only} Give each label as an item of its own, with no quotes around the whole list."
    return f"{only} Put commas between the labels, in place of {found[1]!r}."


def _run_together(labels: list[str]) -> Iterator[str]:
    """A separator that several labels have is a part of their style, as in `Billing | Refund`."""
    found = list(filter(None, map(_SEPARATOR.search, labels))) if len(labels) <= _FEW_LABELS else []
    if len(found) == 1:
        label, separator = found[0].string, found[0][1]
        yield f"{_shown(label)} is one label. If it is several, put commas between them, in place of {separator!r}."


def _last_two(labels: list[str]) -> Iterator[str]:
    """A list that was typed as a sentence: `a, b and c`, or `a, b, or c`."""
    *others, last = labels
    halves = _CONJUNCTION.split(last)
    if len(halves) != 2 or not halves[1] or any(map(_CONJUNCTION.search, others)):
        return
    first, second = halves
    if not first:
        yield f"The last label is {_shown(last)}. Remove its first word."
        return
    lengths = {len(label.split()) for label in others}
    is_as_long_as_two = len(last.split()) > max(lengths) + 1 and all(len(half.split()) in lengths for half in halves)
    has_their_case = any(label[0].isupper() == second[0].isupper() for label in others)
    if is_as_long_as_two and has_their_case and len(labels) <= _FEW_LABELS and not _PAIRS.fullmatch(last):
        yield f"{_shown(last)} is one label. If it is two, put a comma between {_shown(first)} and {_shown(second)}."


def _stray_marks(labels: list[str]) -> Iterator[str]:
    first, last = labels[0], labels[-1]
    # A tokenizer's labels may all start with a space.
    are_all_padded = all(label != label.strip() for label in labels)
    for label in labels:
        if _QUOTED.fullmatch(label) or _LONE_QUOTE.fullmatch(label):
            yield f"The quotes in {_shown(label)} are a part of the label. Give the labels with no quotes or brackets."
        elif _BULLET.match(label):
            yield f"The bullet in {_shown(label)} is a part of the label. Give the labels with no bullets."
        elif len(label) > 1 and label.endswith((",", ";", "\uff0c")):
            yield f"{_shown(label)} ends with {label[-1]!r}, which is a part of the label. Remove it."
        elif label != label.strip() and not are_all_padded:
            yield f"{_shown(label)} starts or ends with a space, which is a part of the label. Remove it."
    for opening, closing in map(tuple, _ENCLOSERS):
        if first[0] == opening and last[-1] == closing and closing not in first[1:] and opening not in last[:-1]:
            yield f"{_shown(first)} and {_shown(last)} have the marks that were around the list. Remove those."
    stopped = [label for label in labels if len(label) > 1 and label.endswith((".", "\u3002"))]
    if stopped == [last] and not _ABBREVIATION.fullmatch(last):
        yield f"Only the last label, {_shown(last)}, ends with a full stop. Remove it."


def _twins(labels: list[str]) -> Iterator[str]:
    seen: dict[str, str] = {}
    for label in labels:
        key = _SPACING.sub("", label).casefold()
        twin = seen.setdefault(key, label)
        if twin != label and len(key) > 1:
            yield f"{_shown(twin)} and {_shown(label)} differ only in case or spacing. Keep one of them."


def _described(labels: list[str]) -> Iterator[str]:
    """A name that several labels share is a heading, as in `Card: lost` and `Card: stolen`."""
    found = list(filter(None, map(_DESCRIBED.fullmatch, labels)))
    if len({each["name"] for each in found}) < len(found):
        return
    for each in found:
        description = each["description"]
        words = len(description.split())
        is_in_every_label = len(found) == len(labels) and words > 1 and not description.istitle()
        is_a_phrase = len(labels) <= _FEW_LABELS and words > 2 and description[0].islower()
        if is_in_every_label or is_a_phrase:
            yield (
                f"All of {_shown(each.string)} is the label. To describe {_shown(each['name'])}, give the labels as a "
                'JSON object: {"label": "its description", …}.'
            )


def _misspelled(labels: list[str], prompt: str) -> Iterator[str]:
    """A prompt that names most of the labels has something close to one of the others."""
    by_phrase = {" ".join(_WORD.findall(label.casefold())): label for label in labels}
    words = _WORD.findall(prompt.casefold())
    sizes = {phrase.count(" ") + 1 for phrase in by_phrase} & set(range(_MOST_WORDS + 1))
    phrases = {" ".join(words[start : start + size]) for size in sizes for start in range(len(words))}
    unnamed = [phrase for phrase in by_phrase if phrase not in phrases]
    # A question may name only one of two or three answers.
    if len(unnamed) > max(3, min(len(labels) // 2, _FEW_LABELS)):
        return
    phrases -= by_phrase.keys()
    for phrase in filter(re.compile(r"\D{4,100}").fullmatch, unnamed):
        rivals = [other for other in phrases if other[0] == phrase[0] and _may_be_one_word(phrase, other)]
        for close in get_close_matches(phrase, rivals, 1, _CLOSE):
            yield f"The label is {_shown(by_phrase[phrase])}, and the prompt has {_shown(close)}. Spell them alike."


def _may_be_one_word(one: str, other: str) -> bool:
    """Words that end differently are usually two forms, such as `refund` and `refunds`."""
    shorter, longer = sorted((one, other), key=len)
    lacks_last_letter = longer[:-1] == shorter and longer[-1] not in "sdrny"
    return len(longer) > 4 and len(longer) - len(shorter) <= 1 and (one[-1] == other[-1] or lacks_last_letter)
