"""What a worker asks of an engine."""

import math
import random
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from headrace.base.settings import ModelSettings, Settings
from headrace.jobs.endpoints import Body
from headrace.jobs.records import Reply
from headrace.jobs.waits import Wait
from headrace.workers.engines import tuning

_BUILT_IN = {
    "vllm": "headrace.workers.engines.vllm:VllmEngine",
    "openai": "headrace.workers.engines.remote.engine:RemoteEngine",
}
# Of a vector's length. Half-precision arithmetic differs by less, and a change of one token by more.
_TOLERANCE = 0.03
_BAD_MEDIA = re.compile(r"Failed to load image|Failed to fetch media|Invalid or \w+ audio|No audio")


@dataclass
class Progress:
    """Plain numbers that other threads read. `steps` must rise while the engine is getting anywhere."""

    capacity: int
    steps: int = 0
    tokens: int = 0
    dead: bool = False
    # The most tokens that a row may have, where the engine knows.
    context: int | None = None
    # The rows in its latest step, where it knows.
    running: int | None = None


class Engine(Protocol):
    """Built as `Class(model_name, settings)`. Every coroutine runs on one event loop.

    One that subclasses `StagedEngine` gets `answer` from its three stages, and so can work in bulk.
    One with a cache keeps owners apart by `owners.Salts`, which in `answer` and `run` gives the row's owner's.
    It may also have any of these, which are called once it has started:
    - `shortcuts() -> list[Offer]`.
    - `kinds() -> list[str]`: the paths that it serves, and IMAGES if it reads those.
    - `async adapt(name) -> dict`, which loads an adapter and returns as `start` does. Its rows name it in `model`.
    - `settled() -> dict`: by model, the settings that would load the same weights again.
    Where models take turns, its class may have two static methods: `warm_up()`, called once to import what a start
    needs, and `get_ready(in_child)`, called in each turn's process while that has no thread. A process that it forks
    calls `in_child` first.
    """

    def progress(self) -> Progress:
        """`capacity` is how many rows the engine wants in flight now."""

    async def start(self) -> dict[str, Any]:
        """Load the model, and return what a job pins: its revision and sampling defaults."""

    async def answer(self, endpoint: str, body: Body) -> Reply:
        """Answer or refuse one request, or raise PutOff or EngineDead. Cancelling this abandons the request."""

    async def stop(self) -> None: ...


class PutOff(Exception):
    """The row cannot be answered now. It leaves the batch, and is tried again in no less than `seconds`.

    With `is_general`, no row of its endpoint could be, and the wait does not count towards its deadline.
    """

    def __init__(self, wait: Wait, seconds: float = 0, *, is_general: bool = False) -> None:
        super().__init__(wait.reason)
        self.wait = wait
        self.seconds = seconds
        self.is_general = is_general


def backoff(tries: int) -> float:
    """The seconds to wait after this many tries."""
    return min(0.125 * 2.0 ** min(tries, 8), 30) * random.uniform(0.5, 1)


class Shortcut(Protocol):
    """A quicker way to answer some rows as `Engine.answer` would. It too may have `Stages`."""

    def probes(self) -> list[Body]:
        """Requests that it takes, and that have one right answer."""

    def agrees(self, quick: Body, usual: Body) -> bool:
        """Whether its reply to a probe says what the engine's does."""

    async def answer(self, body: Body) -> Reply | None:
        """None for a row that has to go the usual way."""


def is_near(quick: Sequence[float], usual: Sequence[float]) -> bool:
    """Whether a shortcut's vector, logits or scores agree with the engine's."""
    return math.dist(quick, usual) <= _TOLERANCE * math.hypot(*usual)


class Unsuitable(Exception):
    """A shortcut is not for this model. The message says why."""


def rule_out(reasons: Mapping[str, object]) -> None:
    """Raises Unsuitable with the first reason that holds."""
    for reason, holds in reasons.items():
        if holds:
            raise Unsuitable(reason)


class Disproved(Exception):
    """A shortcut has been caught differing from the usual way. The message says how, and quotes no row."""


class Offer(NamedTuple):
    """One with a `mark` or a `start` answers only its probes, and once proved acts on a row whatever answers it.

    The mark is added to every row. `start` is awaited once, and changes the engine itself.
    `beside` names an earlier shortcut, which `make` is given if it is on, so that the two can be probed together.
    """

    name: str
    endpoint: str
    make: Callable[..., Shortcut]
    mark: Body | None = None
    start: Callable[[], Awaitable[None]] | None = None
    beside: str | None = None


def engine_class(model: ModelSettings) -> Any:
    module, _, attribute = _BUILT_IN.get(model.engine, model.engine).partition(":")
    return getattr(import_module(module), attribute)


def load_engine(model: str, settings: Settings) -> Engine:
    engine: Engine = engine_class(settings.models[model])(model, settings)
    return engine


def refusal(status: int, message: str, param: str | None = None) -> Reply:
    """An engine's error, under one of the few causes that a job groups its errors by."""
    if status >= 500:
        cause = "engine_error"
    elif any(words in message for words in ("context length", "maximum model length", "max_model_len")):
        cause = "context_length_exceeded"
    elif any(f"({setting})" in message for setting in tuning.MEDIA_LIMITS.values()):
        cause = "media_too_large"
    elif _BAD_MEDIA.match(message):
        cause = "bad_media"
    else:
        cause = "invalid_request"
    return Reply.refusal(status, message[:2000], cause, param)
