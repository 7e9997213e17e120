"""The part of the engine contract that needs engines with other settings, through the commands that users run."""

import json

from headrace.local.stack.process import Process
from tests.support.batches import text_of
from tests.support.cluster import until
from tests.support.gpu_vllm import headrace_on
from tests.support.real import CAPITALS, MINILM, one_core, shortcuts_of
from tests.support.real_up import SMALL, capital_rows, finish, up

BROKEN = "tests.support.broken_vllm:Broken"


def test_broken_shortcuts_are_switched_off_and_their_jobs_get_the_same_answers(version, tmp_path):
    with up(version, tmp_path, {"engine": BROKEN, "vllm": SMALL}) as (client, log):
        reason = "It answered a probe differently from the engine's usual way."
        failed = {name: {"state": "failed", "reason": reason} for name in ("labels", "completions", "prefixes")}
        assert shortcuts_of(client, "smol") == {**failed, "chat": {"state": "on", "reason": None}}
        # Chat's fault spares its probes, and shows in the first row of a new form.
        _, japan = capital_rows()
        japan["body"]["messages"].insert(0, {"role": "system", "content": "You know geography."})
        assert list(map(text_of, finish(client, tmp_path, [japan])[1])) == ["Tokyo"]
        until(lambda: "read a row's prompt differently" in (shortcuts_of(client, "smol")["chat"]["reason"] or ""))
        assert list(map(text_of, finish(client, tmp_path, capital_rows())[1])) == list(CAPITALS.values())
        assert log.read_text().count(f"The labels shortcut of 'smol' is off, which costs only speed. {reason}") == 1


def test_doctor_loads_a_model_and_finds_a_broken_embedding_shortcut(version, tmp_path):
    program, env = headrace_on(version)
    env |= {"HEADRACE_MODELS": json.dumps({"minilm": {"source": MINILM, "engine": BROKEN}})}
    process = Process("doctor", [*program, "doctor", "--load", "minilm"], tmp_path / "log", env, one_core())
    process.start()
    assert process.child.wait(240) == 0, process.last_words()
    assert "ok    model minilm: loaded, at revision " in process.last_words()
    assert "warn  embeddings shortcut of minilm: failed. It answered a probe differently" in process.last_words()
