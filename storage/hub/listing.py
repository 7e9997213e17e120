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
# The second is DuckDB's and Polars' name for it.
_CONVERSION_NAMES = (_CONVERSION, "~parquet")
# Some of these are not read. Those are refused, since the table would lack their rows.
_TABLE = re.compile(r"\.(parquet|arrow|xlsx|(csv|tsv|jsonl?|ndjson)(\.(gz|zst|xz|bz2|lz4))?)$", re.IGNORECASE)


class Listing(NamedTuple):
    """`chosen` says what is known of each file of the table. `sizes` has the files around them too."""

    commit: Commit
    sizes: dict[str, int]
    chosen: dict[str, dict[str, str]]


def parse(uri: str) -> HfUri:
    with suppress(ValueError):
        if (address := parse_hf_uri(uri)).type == "dataset":
            return address
    raise BadRequest(f"{uri!r:.200} is not an address like hf://datasets/OWNER/NAME/path.", param="input")


def listing(address: HfUri, options: ReadOptions) -> Listing:
    path, is_conversion = address.path_in_repo, address.revision in _CONVERSION_NAMES
    commit = Commit.at(address.id, _CONVERSION if is_conversion else address.revision)
    found = _listing(commit, path, options, is_conversion)
    is_loaded_by_script = f"{address.id.partition('/')[2]}.py" in found.sizes and not commit.configs
    if (is_loaded_by_script or not found.chosen) and not (path or address.revision):
        # The hub may have made Parquet of its text files or archives, or of what its script loads.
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
    # A file may be in two splits.
    patterns.sort(key=lambda pattern: pattern.split != options.split if options.split else False)
    if sizes is None:
        sizes = _bounded(commit.files(_common_folder(patterns)))
    tables = [file for file in sizes if file == path or (_TABLE.search(file) and could_be_part(file))]
    if not (name or path):
        # As for `load_dataset`, files in splits leave out those that are in none.
        tables = list(filter(stated_split, tables)) or list(filter(implied_split, tables)) or tables
    chosen: dict[str, dict[str, str]] = {}
    for pattern in patterns:
        about = {"commit": commit.sha, "config": name, "split": pattern.split}
        for file in filter(pattern.fits, tables):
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
    """A folder's files, those that fit a pattern, or one file."""
    if cards.has_wildcard(path):
        pattern = Pattern(path)
        return _bounded(file for file in commit.files(pattern.folder) if pattern.fits(file[0]))
    siblings = commit.files(posixpath.dirname(path), recursive=False)
    return _bounded(commit.files(path)) or dict(islice((file for file in siblings if file[0] == path), 1))


def _bounded(files: Iterable[tuple[str, int]]) -> dict[str, int]:
    found = sorted(islice(files, MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise BadRequest(f"The dataset has more than {MAX_FILES:,} files, the limit. Name a folder.", param="input")
    return dict(found)
