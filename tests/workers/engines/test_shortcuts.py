"""However a shortcut breaks, it costs speed and no answer."""

import asyncio
import json

import pytest

from headrace.base.settings import Settings
from headrace.jobs.endpoints import CHAT
from headrace.workers.engines.shortcuts import ProbeKilledEngine, Shortcuts
from tests.support import fake_shortcut
from tests.support.batches import Submitted, numbered, outcome, request
from tests.support.cluster import until
from tests.support.fake_engine import answer_to
from tests.support.real import run, shortcuts_of

ON = {"state": "on", "reason": None}
KILLED = {"state": "failed", "reason": "The engine died or hung under it."}


def prove(shortcuts, **options):
    model = {"engine": fake_shortcut.NAME, "options": options}
    engine = fake_shortcut.EngineWithShortcut("fake", Settings(models={"fake": model}))
    asyncio.run(shortcuts.prove(engine, 0.2))
    return shortcuts


def proved(**options):
    return prove(Shortcuts({}, {}), **options)


def reply_to(shortcuts, prompt, **fields):
    return json.loads(asyncio.run(shortcuts.answer(CHAT, request("a", prompt, **fields)["body"])).body)


def quick_replies(shortcuts, prompts):
    """How many of the prompts the shortcut answered. Every answer must be right."""
    replies = [reply_to(shortcuts, prompt) for prompt in prompts]
    assert [reply["choices"][0]["message"]["content"] for reply in replies] == list(map(answer_to, prompts))
    return sum(reply["id"] == fake_shortcut.QUICK for reply in replies)


def test_a_sound_shortcut_stays_on_through_rows_that_are_themselves_bad():
    shortcuts = proved()
    assert all("error" in reply_to(shortcuts, prompt) for prompt in numbered(30, "REFUSE"))
    assert quick_replies(shortcuts, numbered(30)) == 30
    assert shortcuts.standings == {"labels": ON}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("wrong", "answered a probe differently"),
        ("raises", "raised RuntimeError: Cannot answer A probe"),
        ("moved", "raised ImportError"),
    ],
)
def test_a_shortcut_that_fails_its_probe_answers_no_row(fault, reason):
    shortcuts = proved(fault=fault)
    assert shortcuts.standings["labels"]["state"] == "failed"
    assert reason in shortcuts.standings["labels"]["reason"]
    assert quick_replies(shortcuts, numbered(30)) == 0


@pytest.mark.parametrize("fault", ["kills", "hangs"])
def test_a_shortcut_whose_probe_takes_the_engine_down_is_left_out_of_the_next(fault):
    first = Shortcuts({}, {})
    with pytest.raises(ProbeKilledEngine):
        prove(first, fault=fault)
    second = prove(Shortcuts({}, first.deaths()), fault=fault)
    assert (second.standings["labels"], quick_replies(second, numbered(30))) == (KILLED, 0)


def test_a_shortcut_that_catches_itself_out_is_switched_off_at_once():
    shortcuts = proved(fault="owns up on rows")
    assert quick_replies(shortcuts, ["only"]) == 0
    assert shortcuts.standings["labels"] == {"state": "failed", "reason": "It caught itself."}


@pytest.mark.parametrize(("way", "user"), [("marks", "marked"), ("starts", "started")])
def test_a_shortcut_marks_rows_or_changes_the_engine_only_once_proved(way, user):
    for fault, expected in (("", user), ("wrong", None)):
        shortcuts = proved(fault=fault, **{way: True})
        assert reply_to(shortcuts, "ECHO")["request"].get("user") == expected
        assert reply_to(shortcuts, "ECHO", user="mine")["request"]["user"] == "mine"


def start(cluster, shortcuts=None, **options):
    model = {"engine": fake_shortcut.NAME, "options": options, "shortcuts": shortcuts or {}}
    return cluster.ready(cluster.start("worker", "--model", "fake", models={"fake": model}))


def quick_rows(cluster, prompts):
    """How many rows of a job the shortcut answered. Every answer must be right."""
    batch = Submitted.of(cluster, prompts)
    assert batch.check() == {}
    return sum(line["response"]["body"]["id"] == fake_shortcut.QUICK for line in outcome(cluster, batch.id)[1])


def status(cluster):
    return shortcuts_of(cluster.client, "fake")["labels"]


def test_the_operator_can_switch_a_shortcut_off(cluster):
    worker = start(cluster)
    assert quick_rows(cluster, numbered(30)) == 30
    cluster.stop_roles([worker])
    start(cluster, shortcuts={"labels": False})
    assert quick_rows(cluster, numbered(30)) == 0
    assert status(cluster) == {"state": "off", "reason": "The model's settings have shortcuts.labels = false."}


def test_a_probe_that_kills_the_engine_costs_one_restart_and_doctor_says_so(cluster):
    worker = start(cluster, fault="kills")
    assert (status(cluster), quick_rows(cluster, numbered(30))) == (KILLED, 0)
    assert worker.log.read_text().count("Restarting the engine") == 1
    assert KILLED["reason"] in cluster.command("doctor").stdout


def test_a_shortcut_that_raises_on_rows_hands_them_on_and_is_switched_off(cluster):
    worker = start(cluster, fault="raises on rows")
    assert status(cluster) == ON
    assert quick_rows(cluster, numbered(30, "secret")) == 0
    until(lambda: status(cluster) == {"state": "failed", "reason": "It raised RuntimeError on 10 rows running."})
    assert "secret" not in worker.log.read_text()


def test_a_shortcut_that_kills_the_engine_on_rows_costs_none_and_is_switched_off(cluster):
    worker = start(cluster, fault="kills on rows")
    # After two deaths, the row runs alone and the usual way.
    assert quick_rows(cluster, ["first"]) == 0
    assert status(cluster) == ON
    assert quick_rows(cluster, ["second"]) == 0
    assert status(cluster) == KILLED
    assert worker.log.read_text().count("Restarting the engine") == 3


def test_rows_that_kill_the_engine_by_any_way_cost_no_shortcut(cluster):
    worker = start(cluster, marks=True)
    for name in ("first", "second"):
        assert list(Submitted.of(cluster, [f"{name} KILL-ENGINE"]).check()) == [f"{name} KILL-ENGINE"]
    _, (line,), _ = run(cluster, [request("a", "ECHO")])
    assert line["response"]["body"]["request"]["user"] == "marked"
    assert worker.log.read_text().count("Restarting the engine") > 3
