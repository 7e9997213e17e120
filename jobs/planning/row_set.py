"""A set of row numbers, in one bit for each row."""

from collections.abc import Iterable
from typing import Any


class RowSet:
    def __init__(self) -> None:
        self._bits = bytearray()
        self._count = 0

    def add(self, row: int) -> None:
        if row not in self:
            self._bits += bytes(max((row >> 3) + 1 - len(self._bits), 0))
            self._bits[row >> 3] |= 1 << (row & 7)
            self._count += 1

    def update(self, rows: Iterable[int]) -> None:
        for row in rows:
            self.add(row)

    def __contains__(self, row: Any) -> bool:
        return row >> 3 < len(self._bits) and bool(self._bits[row >> 3] & 1 << (row & 7))

    def __len__(self) -> int:
        return self._count
