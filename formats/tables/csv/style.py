"""How a CSV result is written, so that it opens in the spreadsheet that its input came from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# The keys of `detected` that hold the style. A job that lacks them has plain commas.
KEYS = ("result_separator", "result_bom")


class CsvStyle(NamedTuple):
    separator: str = ","
    has_bom: bool = False

    @classmethod
    def of(cls, detected: Mapping[str, Any]) -> "CsvStyle":
        return cls(*(detected.get(key, plain) for key, plain in zip(KEYS, cls(), strict=True)))

    def as_detected(self) -> dict[str, object]:
        return {key: value for key, value, plain in zip(KEYS, self, CsvStyle(), strict=True) if value != plain}
