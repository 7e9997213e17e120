"""Overlaps Python's work with work that frees the interpreter, such as compressing."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Made = TypeVar("Made")


def overlapped(work: Callable[[Item], Made], items: Iterable[Item]) -> Iterator[Made]:
    """Like `map`, but each item is worked on by another thread while this one draws the next."""
    with ThreadPoolExecutor(1, "overlap") as pool:
        coming: list[Future[Made]] = []
        for item in items:
            coming.append(pool.submit(work, item))
            del item  # Or it would be held until the next has been drawn.
            if len(coming) > 1:
                yield coming.pop(0).result()
        yield from (future.result() for future in coming)
