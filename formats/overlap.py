"""Overlaps Python's work with work that releases the GIL, such as compressing."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def overlapped(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, but a second thread works on each item while the caller's thread produces the next."""
    with ThreadPoolExecutor(1, "overlap") as pool:
        futures: list[Future[Result]] = []
        for item in items:
            futures.append(pool.submit(work, item))
            del item  # Otherwise the item stays in memory until the next has been produced.
            if len(futures) > 1:
                yield futures.pop(0).result()
        yield from (future.result() for future in futures)
