"""A dataset's configs: which files each has, and in which split."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from headrace.base.errors import BadInput
from headrace.formats.tables.folders.listing import listed

WILDCARD = re.compile(r"[*?\[]")


class Pattern(NamedTuple):
    glob: str
    split: str | None = None

    @property
    def folder(self) -> str:
        """The deepest folder that holds every path that the pattern matches."""
        return posixpath.dirname(WILDCARD.split(self.glob)[0])

    def matches(self, path: str) -> bool:
        if "**" in self.glob:
            return fnmatchcase(path, self.glob) or fnmatchcase(path, self.glob.replace("**/", ""))
        return path.count("/") == self.glob.count("/") and fnmatchcase(path, self.glob)


class Config(NamedTuple):
    patterns: list[Pattern]
    is_default: bool


class _Split(msgspec.Struct):
    split: str
    path: str | list[str]


class _Entry(msgspec.Struct):
    config_name: str | int = "default"
    data_files: str | list[str | _Split] = "**"
    data_dir: str = ""
    default: bool = False


def of_card(configs: object) -> dict[str, Config]:
    try:
        entries = msgspec.convert(configs or [], list[_Entry])
    except msgspec.ValidationError as error:
        raise BadInput(f"The `configs` of the dataset's card cannot be read: {error}. Name a path in it.") from None
    return {str(entry.config_name): Config(_patterns(entry), entry.default) for entry in entries}


def of_conversion(paths: Iterable[str]) -> dict[str, Config]:
    """The hub's own Parquet copy has CONFIG/SPLIT/0000.parquet."""
    configs: dict[str, Config] = {}
    for folder in dict.fromkeys(posixpath.dirname(path) for path in paths if path.count("/") == 2):
        name, split = folder.split("/")
        configs.setdefault(name, Config([], False)).patterns.append(Pattern(f"{folder}/*", split))
    return configs


def choose(configs: dict[str, Config], wanted: str | None) -> str | None:
    """The config that `load_dataset` would take. None if there are none."""
    if wanted is None:
        defaults = [name for name, config in configs.items() if config.is_default or name == "default"]
        if defaults or len(configs) < 2:
            return next(iter(defaults or configs), None)
    if wanted in configs:
        return wanted
    what = "The dataset has several configs" if wanted is None else f"The dataset has no config {wanted!r:.100}"
    message = f"{what}. Set `config` to one of: {', '.join(listed(configs)) or 'none'}."
    raise BadInput(message, code="ambiguous_config", param="read.config")


def _patterns(entry: _Entry) -> list[Pattern]:
    items = [entry.data_files] if isinstance(entry.data_files, str) else entry.data_files
    patterns: list[Pattern] = []
    for item in items:
        if isinstance(item, str):
            patterns.append(Pattern(item))
        elif isinstance(item.path, str):
            patterns.append(Pattern(item.path, item.split))
        else:
            patterns += (Pattern(glob, item.split) for glob in item.path)
    return [Pattern(posixpath.normpath(posixpath.join(entry.data_dir, glob)), split) for glob, split in patterns]
