"""What a worker asks of an engine."""

import math
import random
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib import import_module
from typing import NamedTuple, NotRequired, Protocol, TypedDict

from headrace.base.errors import Misconfigured
from headrace.base.settings import ModelSettings
from headrace.jobs.endpoints import Body, filling, opening, thinking
from headrace.jobs.records import Reply
from headrace.jobs.waits import Wait
from headrace.workers.engines import tuning

_BUILT_IN = {
    "vllm": "headrace.workers.engines.vllm.engine:VllmEngine",
    "openai": "headrace.workers.engines.remote.engine:RemoteEngine",
}
# A share of a vector's length. Half-precision arithmetic differs by less, and a change of one token by more.
_TOLERANCE = 0.03
_BAD_MEDIA = re.compile(r"Failed to load image|Failed to fetch media|Invalid or \w+ audio|No audio")


@dataclass
class Progress:
    """Plain numbers that other threads read. `steps` must rise while the engine is getting anywhere."""

    # How many rows the engine wants in flight now.
    capacity: int
    steps: int = 0
    tokens: int = 0
    dead: bool = False
    # The most tokens that a row may have, where the engine knows.
    context: int | None = None
    # The rows in the engine's latest step, where the engine knows.
    running: int | None = None


class Pin(TypedDict):
    """What a job stays on, from its first row to its last."""

    revision: str
    sampling_defaults: NotRequired[Body]
    # The parser that Headrace picked for a model that thinks unasked. Without it, the model's answers would differ.
    reasoning_parser: NotRequired[str]


class JobTerms(NamedTuple):
    """What holds for every row of a job. `prompt_time` is what a chat template takes for now."""

    # A batch's rows go as they were written. Only a table's may be given defaults.
    is_table: bool
    prompt_time: datetime | None


class Engine:
    """All that a worker asks of an engine, which it builds as `Class(model_name, settings)`.

    An engine must have `progress`, `start` and `answer`. `StagedEngine` makes `answer` from three stages that work in
    bulk. An engine that has a cache keeps owners apart with `owners.Salts`. Every coroutine runs on one event loop.
    """

    @staticmethod
    def warm_up() -> None:
        """Import what a start needs. This must leave no thread running, since forks follow."""

    @staticmethod
    def get_ready(in_child: Callable[[], None]) -> None:
        """Called in each turn's process while that has no threads. A process forked here calls `in_child` first."""

    def progress(self) -> Progress:
        raise NotImplementedError

    async def start(self) -> Pin:
        """Load the model. The methods below are called only after this one."""
        raise NotImplementedError

    async def answer(self, endpoint: str, body: Body) -> Reply:
        """Answer or refuse one request, or raise PutOff or EngineDead. Cancelling this abandons the request."""
        raise NotImplementedError

    def apply_terms(self, endpoint: str, body: Body, job: JobTerms) -> None:
        """Change a row's request before it is answered. By default, it loses the fields that only Headrace knows."""
        body.pop(thinking.FIELD, None)
        body.pop(opening.FIELD, None)
        body.pop(filling.FIELD, None)

    async def adapt(self, name: str) -> Pin:
        """Load an adapter. The adapter's rows have its name in `model`."""
        raise Misconfigured("Its base's engine does not run adapters.")

    def kinds(self) -> list[str] | None:
        """The paths that the engine serves, and IMAGES if it reads images. None if it cannot say."""
        return None

    def profile(self) -> dict[str, str]:
        """What was picked for the model, each as a phrase under its subject, such as `context`."""
        return {}

    def shortcuts(self) -> list["Offer"]:
        return []

    def settled(self) -> Mapping[str, Mapping[str, object]]:
        """By model, the settings that would load the same weights again, even if a hub's branch moves."""
        return {}

    async def stop(self) -> None:
        """Free what the engine holds."""


class PutOff(Exception):
    """The row cannot be answered now. It leaves the batch, and is tried again in no less than `seconds`.

    With `is_general`, no row of that endpoint can be answered, and the wait does not count towards the deadline.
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
    """A quicker way to answer some rows as `Engine.answer` would."""

    def probes(self) -> list[Body]:
        """Requests that the shortcut takes, and that have one right answer."""

    def agrees(self, quick: Body, usual: Body) -> bool:
        """Whether the shortcut's reply to a probe says the same as the engine's."""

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
    """A shortcut that an engine offers, for the worker to probe.

    A shortcut with a `mark` or a `start` answers only its probes. Once it passes them, the mark is added to every row,
    and `start` is awaited once to change the engine itself. `beside` names an earlier shortcut. If that shortcut is
    on, it is passed to `make`, so that the two are probed together. `to_usual` changes each probe for the usual
    way, as when only the prompt is compared and so one token is enough.
    """

    name: str
    endpoint: str
    make: Callable[..., Shortcut]
    mark: Body | None = None
    start: Callable[[], Awaitable[None]] | None = None
    beside: str | None = None
    to_usual: Body = {}


def engine_class(model: ModelSettings) -> type[Engine]:
    """A class that does not subclass `Engine` is given its defaults."""
    module, _, name = _BUILT_IN.get(model.engine, model.engine).partition(":")
    found = getattr(import_module(module), name)
    return found if issubclass(found, Engine) else type(name, (found, Engine), {})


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
