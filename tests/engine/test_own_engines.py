"""The part of the engine contract that needs an engine whose shortcuts are broken."""

import json

from headrace.local.stack.worker_monitor import WorkerMonitor
from tests.support import forks
from tests.support.batches import text_of
from tests.support.cluster import HEADRACE, outside_env, until
from tests.support.real import BROKEN, CAPITALS, MINILM, capital_rows, run, shortcuts_of, variables_for


def test_broken_shortcuts_are_switched_off_and_their_jobs_get_the_same_answers(cluster):
    monitor = WorkerMonitor(cluster.http)
    with cluster.serving("broken"):
        reason = "It answered a probe differently from the engine's usual way."
        failed = {name: {"state": "failed", "reason": reason} for name in ("labels", "completions", "prefixes")}
        on = {"state": "on", "reason": None}
        without = {"state": "off", "reason": "It takes its sessions from the labels shortcut, which is not on."}
        assert shortcuts_of(cluster.client, "broken") == {**failed, "chat": on, "bulk": on, "extraction": without}
        told = until(monitor.poll)
        # Chat's fault spares its probes, and shows in the first row of a new form.
        _, japan = capital_rows(model="broken")
        japan["body"]["messages"].insert(0, {"role": "system", "content": "You know geography."})
        assert list(map(text_of, run(cluster, [japan])[1])) == ["Tokyo"]
        until(lambda: shortcuts_of(cluster.client, "broken")["chat"]["reason"])
        assert "read a row's prompt differently" in shortcuts_of(cluster.client, "broken")["chat"]["reason"]
        assert list(map(text_of, run(cluster, capital_rows(model="broken"))[1])) == list(CAPITALS.values())
        told += until(monitor.poll)
    assert told.count(f"The labels shortcut of 'broken' is off, which costs only speed. {reason}") == 1


def test_doctor_loads_a_model_and_finds_a_broken_embedding_shortcut(version):
    python, env = variables_for(version)
    env["HEADRACE_MODELS"] = json.dumps({"minilm": {"source": MINILM, "engine": BROKEN}})
    done = forks.run([python, *HEADRACE[1:], "doctor", "--load", "minilm"], outside_env() | env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok    model minilm: loaded, at revision " in done.stdout
    assert "warn  embeddings shortcut of minilm: failed. It answered a probe differently" in done.stdout
