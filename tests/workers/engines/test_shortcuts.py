"""However a shortcut breaks, it costs speed and no answer."""

import pytest

from tests.support import fake_shortcut
from tests.support.batches import Submitted, numbered, outcome, request
from tests.support.cluster import until
from tests.support.real import run, shortcuts_of


def start(cluster, fault="", shortcuts=None, marks=False, starts=False, **settings):
    options = {"fault": fault, "marks": marks, "starts": starts}
    model = {"engine": fake_shortcut.NAME, "options": options, "shortcuts": shortcuts or {}}
    return cluster.ready(cluster.start("worker", "--model", "fake", models={"fake": model}, **settings))


def quick_rows(cluster, prompts):
    """How many rows of a job the shortcut answered. Every answer must be right."""
    batch = Submitted.of(cluster, prompts)
    assert set(batch.check()) == {prompt for prompt in prompts if "REFUSE" in prompt}
    return sum(line["response"]["body"]["id"] == fake_shortcut.QUICK for line in outcome(cluster, batch.id)[1])


def standing(cluster):
    return shortcuts_of(cluster.client, "fake")["labels"]


def test_a_sound_shortcut_stays_on_through_rows_that_are_themselves_bad(cluster):
    start(cluster)
    assert quick_rows(cluster, numbered(30, "REFUSE")) == 0
    assert quick_rows(cluster, numbered(30)) == 30
    assert standing(cluster) == {"state": "on", "reason": None}


def test_the_operator_can_switch_a_shortcut_off(cluster):
    start(cluster, shortcuts={"labels": False})
    assert quick_rows(cluster, numbered(30)) == 0
    assert standing(cluster) == {"state": "off", "reason": "The model's settings have shortcuts.labels = false."}


@pytest.mark.parametrize(
    ("fault", "reason", "restarts"),
    [
        ("wrong", "answered a probe differently", 0),
        ("raises", "raised RuntimeError: Cannot answer A probe", 0),
        ("moved", "raised ImportError", 0),
        ("kills", "died or hung", 1),
        ("hangs", "died or hung", 1),
    ],
)
def test_a_shortcut_that_fails_its_probe_answers_no_row(cluster, fault, reason, restarts):
    worker = start(cluster, fault, stall_seconds=2)
    assert standing(cluster)["state"] == "failed"
    assert reason in standing(cluster)["reason"]
    assert quick_rows(cluster, numbered(30)) == 0
    assert worker.log.read_text().count("Restarting the engine") == restarts
    assert reason in cluster.command("doctor").stdout


def test_a_shortcut_that_raises_on_rows_hands_them_on_and_is_switched_off(cluster):
    worker = start(cluster, "raises on rows")
    assert standing(cluster)["state"] == "on"
    assert quick_rows(cluster, numbered(30, "secret")) == 0
    until(lambda: standing(cluster)["state"] == "failed")
    assert standing(cluster)["reason"] == "It raised RuntimeError on 10 rows running."
    assert "secret" not in worker.log.read_text()


def test_a_shortcut_that_kills_the_engine_on_rows_costs_none_and_is_switched_off(cluster):
    worker = start(cluster, "kills on rows")
    # After two deaths, the row runs alone and the usual way.
    assert quick_rows(cluster, ["first"]) == 0
    assert standing(cluster)["state"] == "on"
    assert quick_rows(cluster, ["second"]) == 0
    assert standing(cluster) == {"state": "failed", "reason": "The engine died or hung under it."}
    assert worker.log.read_text().count("Restarting the engine") == 3


def test_a_shortcut_that_catches_itself_out_is_switched_off_at_once(cluster):
    start(cluster, "owns up on rows")
    assert quick_rows(cluster, ["only"]) == 0
    until(lambda: standing(cluster) == {"state": "failed", "reason": "It caught itself."})


def test_rows_that_kill_the_engine_by_any_way_cost_no_shortcut(cluster):
    worker = start(cluster, marks=True)
    for name in ("first", "second"):
        assert list(Submitted.of(cluster, [f"{name} KILL-ENGINE"]).check()) == [f"{name} KILL-ENGINE"]
    assert users_seen(cluster) == ["marked", "mine"]
    assert worker.log.read_text().count("Restarting the engine") > 3


def users_seen(cluster):
    output = run(cluster, [request("a", "ECHO"), request("b", "ECHO", user="mine")])[1]
    return [line["response"]["body"]["request"].get("user") for line in output]


def test_no_row_is_marked_for_a_shortcut_that_fails_its_probe(cluster):
    start(cluster, "wrong", marks=True)
    assert users_seen(cluster) == [None, "mine"]


@pytest.mark.parametrize(("fault", "user"), [("", "started"), ("wrong", None)])
def test_a_shortcut_changes_the_engine_only_once_proved(cluster, fault, user):
    start(cluster, fault, starts=True)
    assert users_seen(cluster) == [user, "mine"]
