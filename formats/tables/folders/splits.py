"""The split that a path names, by the conventions of Hugging Face's `datasets`."""

import posixpath
import re
from collections.abc import Container

_USUAL_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_WORD = re.compile(r"[^-._ \d]+")
_SHARD = re.compile(r"(?:^|/)data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*$")


def usual_name(split: str) -> str:
    return _USUAL_NAMES.get(split.lower(), split)


def stated_split(path: str, paths: Container[str] = ()) -> str | None:
    """A split of any name, as `push_to_hub` and `save_to_disk` lay it out. `paths` are all the folder's files."""
    above, folder = posixpath.split(posixpath.dirname(path))
    if folder and posixpath.join(above, "dataset_dict.json") in paths:
        return folder
    shard = _SHARD.search(path)
    return shard[1] if shard else None


def implied_split(path: str) -> str | None:
    """The split named by the path's last component that names exactly one, as `imdb_train.csv` does."""
    for step in reversed(path.lower().split("/")):
        named = {_USUAL_NAMES[word] for word in _WORD.findall(step) if word in _USUAL_NAMES}
        if len(named) == 1:
            return named.pop()
    return None
