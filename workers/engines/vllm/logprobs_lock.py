"""Keeps two kinds of request out of the same batch."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Apart:
    """First come, first served, so neither kind starves. A request of no kind goes straight in."""

    def __init__(self, is_needed: bool) -> None:
        self._is_needed = is_needed
        self._kind: str | None = None
        self._inside = 0
        self._line = asyncio.Lock()
        self._emptied = asyncio.Event()

    @asynccontextmanager
    async def as_kind(self, kind: str | None) -> AsyncIterator[None]:
        if kind is None or not self._is_needed:
            yield
            return
        async with self._line:
            if self._inside and kind != self._kind:
                await self._emptied.wait()
            self._kind = kind
            self._inside += 1
            self._emptied.clear()
        try:
            yield
        finally:
            self._inside -= 1
            if not self._inside:
                self._emptied.set()
