"""How a job's labels are spelled for its model. A model shuns, or favours, one that is written unlike the others."""

from collections import Counter

# Among capitalised labels, one this short in capitals is likely to be an abbreviation, such as HR.
_ABBREVIATION_LETTERS = 3


def _small(label: str) -> str:
    return label.lower() if label[0].isupper() else label


def _capitalised(label: str) -> str:
    if label[0].isupper() and label.isupper() and len(label) > _ABBREVIATION_LETTERS:
        return label.capitalize()
    return label[0].upper() + label[1:]


def respellings(labels: list[str], *, as_words: bool = False) -> dict[str, str]:
    """The fewest changes that put the labels in one case. `as_words` also makes each underscore a space.

    Labels that would come out alike stay as they are.
    """
    texts = [label.replace("_", " ").strip() or label for label in labels] if as_words else labels
    case = min((_small, _capitalised, str.upper), key=lambda case: sum(case(text) != text for text in texts))
    spellings = dict(zip(labels, map(case, texts), strict=True))
    uses = Counter([*spellings.values(), *(label for label in labels if spellings[label] != label)])
    return {label: spelling for label, spelling in spellings.items() if spelling != label and uses[spelling] == 1}
