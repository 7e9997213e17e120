"""What a worker says of itself in the `workers` table. This imports no database driver, so engines can use it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NotRequired, TypedDict

from headrace.jobs.waits import Wait

# No worker reports `lost`. It is how a worker that has gone silent is read.
WorkerState = Literal["loading", "ready", "failed", "stopped", "lost"]
ShortcutState = Literal["on", "off", "failed"]
RUNNING = ("loading", "ready")


class ShortcutStatus(TypedDict):
    """A shortcut is `off` by a setting, or because it does not suit the model. `failed` is a fault."""

    state: ShortcutState
    reason: str | None


class ModelInfo(TypedDict):
    """One of a worker's models. `base` is the model whose engine runs it, and the rest comes from its latest load."""

    base: str
    pin: str | None
    error: str | None
    kinds: list[str] | None
    context: NotRequired[int | None]
    profile: NotRequired[dict[str, str]]


def unloaded(base: str, error: str | None = None) -> ModelInfo:
    # JSONB holds neither a NUL nor a lone surrogate.
    error = error and error[:2000].replace("\0", " ").encode("utf-8", "backslashreplace").decode()
    return {"base": base, "pin": None, "error": error, "kinds": None}


@dataclass(kw_only=True)
class WorkerReport:
    """One heartbeat. `model` is the model that is loaded, or is being loaded."""

    id: str
    host: str
    pid: int
    model: str
    state: WorkerState = "loading"
    error: str | None = None
    pin: str | None = None
    # Every model that the worker serves. A worker of the first release listed none.
    models: dict[str, ModelInfo] = field(default_factory=dict)
    shortcuts: dict[str, ShortcutStatus] | None = field(default_factory=dict)
    # Why the engine defers rows, by a job's id or, for every job of a kind, by the endpoint's path.
    waits: dict[str, Wait] | None = None
    in_flight: int = 0
    tokens_per_second: float = 0

    def unload(self, error: str) -> None:
        """Note that `model` did not load, and so neither did its adapters."""
        names = [name for name, info in self.models.items() if info["base"] == self.model]
        self.models = self.models | dict.fromkeys(names, unloaded(self.model, error))


@dataclass(kw_only=True)
class WorkerRow(WorkerReport):
    """A worker's latest heartbeat, as it is read back."""

    next_model: str | None
    created_at: datetime
    seen_at: datetime
    silence: timedelta
