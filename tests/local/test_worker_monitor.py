import httpx
import pytest

from headrace.base.ids import new_id
from headrace.local.stack.worker_monitor import WorkerMonitor


def monitor_of(*states, shortcuts=()):
    """A worker of the model `m` in each state, oldest first, after a worker of an earlier run that failed."""

    def answer(_):
        workers = [
            {"id": id, "model": "m", "state": state, "shortcuts": dict(shortcuts)}
            | {"models": {"m": {"state": state, "error": "No weights.", "profile": {"context": "8 tokens"}}}}
            for id, state in [("worker_0", "failed"), *zip(ids, states, strict=True)]
        ]
        return httpx.Response(200, json={"data": workers})

    monitor = WorkerMonitor(httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(answer)))
    ids = sorted(new_id("worker_z") for _ in states)
    return monitor


@pytest.mark.parametrize(
    ("states", "has_failed"),
    [
        (["loading"], False),
        (["failed"], True),
        (["failed", "loading"], True),
        (["failed", "stopped", "loading"], False),
        (["standby", "failed"], False),
    ],
)
def test_a_model_has_failed_while_no_worker_has_done_better(states, has_failed):
    monitor = monitor_of(*states)
    monitor.poll()
    assert monitor.load_failures() == ({"m": "The model 'm' could not be loaded. No weights."} if has_failed else {})


def test_each_change_is_told_once():
    monitor = monitor_of("ready", "ready", shortcuts={"labels": {"state": "failed", "reason": "It disagreed."}})
    assert monitor.poll() == [
        "The model 'm' is ready.\n  context: 8 tokens",
        "The labels shortcut of 'm' is off, which costs only speed. It disagreed.",
    ]
    assert monitor.poll(at_once=True) == []
