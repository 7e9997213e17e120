"""Parts of a job's planning or assembly that any process can do."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec

from headrace.base.settings import Settings
from headrace.jobs.prompts.tokenizer import Tokenizer

Item = TypeVar("Item")
Output = TypeVar("Output")


class Workbench(NamedTuple):
    """All that an errand may use beside its own fields."""

    settings: Settings
    tokenizer_of: Callable[[str], Tokenizer]


class Errand(msgspec.Struct, Generic[Output], tag=True):
    """Work that changes nothing and always gives the same output, so it may be lost or done twice.

    Its fields and its output hold only what MessagePack can, and Arrow's schemas and batches.
    """

    output: ClassVar[Any]

    def size(self) -> int:
        """About how many bytes its fields hold."""
        raise NotImplementedError

    def run(self, bench: Workbench) -> Output:
        raise NotImplementedError


class Crew:
    """Runs errands on the caller's own thread. A coordinator's subclass shares them out."""

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench

    def map(self, errand_of: Callable[[Item], Errand[Output]], items: Iterable[Item]) -> Iterator[tuple[Item, Output]]:
        """Each item with its errand's output, in order. Errands may be made well before their outputs are taken."""
        for item in items:
            yield item, errand_of(item).run(self.bench)
