"""A folder's `detected`: what was detected in the first part, the counts of all parts, and how later parts differ."""

from collections import Counter
from typing import Any

import pyarrow as pa

from headrace.formats.tables.folders.parts import listed

_COUNTS = {
    *("empty_rows", "empty_rows_kept", "empty_columns", "repeated_headers", "skipped_lines"),
    *("merged_ranges", "hidden_rows_read", "formulas_without_value", "rounded_numbers"),
}


class Findings:
    def __init__(self, detected: dict[str, object], files: int) -> None:
        self.detected: dict[str, Any] = {"format": None, "files": files, **detected}
        self._lists: dict[str, dict[str, None]] = {}
        self._parts = 0
        # What the latest part has added to the counts.
        self._counted: Counter[str] = Counter()

    def begin_part(self) -> None:
        self._parts += 1
        self._counted.clear()

    def update(self, found: dict[str, Any]) -> None:
        """Called after each batch, since a part's `detected` grows as the part is read."""
        for key, value in found.items():
            if key in _COUNTS:
                self.detected[key] = self.detected.get(key, 0) + value - self._counted[key]
                self._counted[key] = value
            elif self._parts == 1:
                self.detected[key] = value
            elif value != self.detected.get(key):
                self._add("in_other_files", f"{key} {value!r}")

    def add_empty(self, name: str) -> None:
        self._add("empty_files", name)

    def add_schemas(self, earlier: pa.Schema, other: pa.Schema, merged: pa.Schema) -> None:
        ours, theirs = (dict(zip(each.names, each.types, strict=True)) for each in (earlier, other))
        for field in merged:
            if field.name not in ours or field.name not in theirs:
                self._add("columns_not_in_every_file", field.name)
            elif ours[field.name] != theirs[field.name]:
                self._add("widened_columns", field.name)

    def _add(self, key: str, item: str) -> None:
        items = self._lists.setdefault(key, {})
        items[item] = None
        self.detected[key] = listed(items)
