"""Gives a job's labels one letter case. A model shuns, or favours, a label that is written unlike the others."""

from collections import Counter

# Among capitalised labels, one this short in capitals is likely to be an abbreviation, such as HR.
_ABBREVIATION_LETTERS = 3


def _small(label: str) -> str:
    return label.lower() if label[0].isupper() else label


def _capitalised(label: str) -> str:
    if label[0].isupper() and label.isupper() and len(label) > _ABBREVIATION_LETTERS:
        return label.capitalize()
    return label[0].upper() + label[1:]


def in_one_case(labels: list[str]) -> dict[str, str]:
    """The fewest changes that put the labels in one case. Labels that only their case tells apart stay as they are."""
    cases = (_small, _capitalised, str.upper)
    changes = min(({label: case(label) for label in labels if case(label) != label} for case in cases), key=len)
    uses = Counter(changes.get(label, label) for label in labels)
    return {label: spelling for label, spelling in changes.items() if uses[spelling] == 1}
