"""The files that an `hf://` address means, at the commit that it means now."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from huggingface_hub import HfUri, parse_hf_uri

from headrace.base.errors import BadInput, BadRequest
from headrace.formats.source import MAX_FILES
from headrace.formats.tables.folders.parts import could_be_part
from headrace.formats.tables.folders.splits import implied_split, stated_split
from headrace.formats.tables.options import ReadOptions
from headrace.storage.hub import cards
from headrace.storage.hub.calls import Commit
from headrace.storage.hub.cards import Config, Pattern

_CONVERSION = "refs/convert/parquet"
# DuckDB and Polars call that branch `~parquet`.
_CONVERSION_NAMES = (_CONVERSION, "~parquet")
# This also matches compressions that Headrace cannot read. Such a file is then refused, and not silently left out.
_TABLE = re.compile(r"\.(parquet|arrow|xlsx|(csv|tsv|jsonl?|ndjson)(\.(gz|zst|xz|bz2|lz4))?)$", re.IGNORECASE)


class Listing(NamedTuple):
    """`chosen` gives the commit, config and split of each file of the table. `sizes` has the skipped files too."""

    commit: Commit
    sizes: dict[str, int]
    chosen: dict[str, dict[str, str]]


def parse(uri: str) -> HfUri:
    with suppress(ValueError):
        address = parse_hf_uri(uri)
        if address.type == "dataset":
            return address
    raise BadRequest(f"{uri!r:.200} is not an address like hf://datasets/OWNER/NAME/path.", param="input")


def listing(address: HfUri, options: ReadOptions) -> Listing:
    path, is_conversion = address.path_in_repo, address.revision in _CONVERSION_NAMES
    commit = Commit.at(address.id, _CONVERSION if is_conversion else address.revision)
    found = _listing(commit, path, options, is_conversion)
    is_loaded_by_script = f"{address.id.partition('/')[2]}.py" in found.sizes and not commit.configs
    if (is_loaded_by_script or not found.chosen) and not (path or address.revision):
        # The hub may have converted the dataset's text files, archives or loading script to Parquet.
        with suppress(BadInput):
            commit, is_conversion = Commit.at(address.id, _CONVERSION), True
        if is_conversion:
            found = _listing(commit, path, options, is_conversion)
            _check_is_whole(found, address, options.split)
    if not found.chosen:
        raise BadRequest(f"There is no table at or under {commit.uri}/{path}.", param="input")
    return found


def _check_is_whole(conversion: Listing, address: HfUri, wanted: str | None) -> None:
    splits = (about.get("split", "") for about in conversion.chosen.values())
    if any(split.startswith("partial-") and wanted in (None, split) for split in splits):
        raise BadRequest(
            f"{address.id} has no table of its own, and the hub has converted only its start to Parquet. To run just "
            f"those rows, give hf://datasets/{address.id}@{_CONVERSION}.",
            param="input",
        )


def _listing(commit: Commit, path: str, options: ReadOptions, is_conversion: bool) -> Listing:
    # A large dataset is listed only where its config lies.
    sizes = _under(commit, path) if path or is_conversion else None
    configs = _configs(commit, sizes or {}, path, is_conversion)
    name = cards.choose(configs, options.config) if options.config or not path else None
    if name:
        patterns = configs[name].patterns
    else:
        patterns = [*(pattern for config in configs.values() for pattern in config.patterns), Pattern("**")]
    # A file may be in two splits, and the split that was asked for must win.
    patterns.sort(key=lambda pattern: pattern.split != options.split if options.split else False)
    if sizes is None:
        sizes = _bounded(commit.files(_common_folder(patterns)))
    tables = [file for file in sizes if file == path or (_TABLE.search(file) and could_be_part(file))]
    if not (name or path):
        # As in `load_dataset`, if some files are in a split, the files in no split are left out.
        tables = list(filter(stated_split, tables)) or list(filter(implied_split, tables)) or tables
    chosen: dict[str, dict[str, str]] = {}
    for pattern in patterns:
        about = {"commit": commit.sha, "config": name, "split": pattern.split}
        for file in filter(pattern.matches, tables):
            chosen.setdefault(file, {key: value for key, value in about.items() if value})
    return Listing(commit, sizes, chosen)


def _configs(commit: Commit, paths: Iterable[str], path: str, is_conversion: bool) -> dict[str, Config]:
    if is_conversion:
        return cards.of_conversion(paths)
    try:
        return cards.of_card(commit.configs)
    except BadInput:
        if path:
            return {}
        raise


def _common_folder(patterns: list[Pattern]) -> str:
    steps = posixpath.commonprefix([pattern.folder.split("/") for pattern in patterns])
    # A card's path must not lead to another dataset.
    return "" if ".." in steps else "/".join(steps)


def _under(commit: Commit, path: str) -> dict[str, int]:
    """The sizes of the files at a path, which may be a pattern, a folder or one file."""
    if cards.WILDCARD.search(path):
        pattern = Pattern(path)
        return _bounded((name, size) for name, size in commit.files(pattern.folder) if pattern.matches(name))
    siblings = commit.files(posixpath.dirname(path), recursive=False)
    return _bounded(commit.files(path)) or next(({path: size} for name, size in siblings if name == path), {})


def _bounded(files: Iterable[tuple[str, int]]) -> dict[str, int]:
    found = sorted(islice(files, MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise BadRequest(f"The dataset has more than {MAX_FILES:,} files, the limit. Name a folder.", param="input")
    return dict(found)
