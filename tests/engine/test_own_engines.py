"""The part of the engine contract that needs engines with other settings, through the commands that users run."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from headrace.client import Client
from headrace.local.engine_install import launcher
from headrace.local.home import read_env
from headrace.local.process import Process
from tests.support.batches import jsonl, request, text_of
from tests.support.cluster import ROOT, outside_env, until
from tests.support.gpu_vllm import headrace_on
from tests.support.real import CAPITALS, MINILM, MODELS, chat, error_of, one_core, shortcuts_of

BROKEN = "tests.support.broken_vllm:Broken"
SMALL = {name: MODELS["smol"]["vllm"][name] for name in ("max_model_len", "kv_cache_memory_bytes")}
CITIES = {"structured_outputs": {"choice": ["Berlin", "Tokyo", "Paris", "Cairo"]}, "temperature": 0}


@contextmanager
def up(version, folder, model):
    """A client of `headrace up` with one model, named smol, once that is ready; and the command's log."""
    program, env = headrace_on(version)
    env |= {"HEADRACE_MODELS": json.dumps({"smol": {"source": MODELS["smol"]["source"], **model}})}
    process = Process("up", [*program, "up", "--data-dir", folder, "--port", "0"], folder / "log", env, one_core())
    process.start()
    try:
        process.wait_until(lambda: "The model 'smol' " in process.log.read_text(), 240)
        assert "The model 'smol' is ready." in process.log.read_text()
        found = read_env(folder / "env")
        with Client(found["HEADRACE_URL"], found["HEADRACE_API_KEY"]) as client:
            yield client, process.log
    finally:
        process.stop()


def finish(client, folder, rows):
    (folder / "in.jsonl").write_text(jsonl(rows))
    job = client.wait(client.create_batch(client.upload(folder / "in.jsonl"), rows[0]["url"]).id)
    if not job.has_results:
        return job, []
    client.download(job.id, folder / "out.jsonl")
    return job, [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]


def capital_rows(**more):
    return [chat(name, f"What is the capital of {name}? Answer in one word.", **CITIES, **more) for name in CAPITALS]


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


@pytest.fixture(scope="class")
def service(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    python, env = launcher()
    subprocess.run(
        [python, "-P", ROOT / "tests/support/adapter.py", folder / "lora"], env=outside_env() | env, check=True
    )
    adapters = {"enable_lora": True, "lora_modules": [f"{name}={folder / 'lora'}" for name in ("smol", "other")]}
    with up(version, folder, {"aliases": ["other"], "vllm": SMALL | adapters}) as found:
        yield found


class TestAModelWithAnAdapterAndNoToolParser:
    def test_up_names_its_device_once(self, service, version):
        said = service[1].read_text()
        assert said.count("Loading") == said.count("is ready") == 1
        assert "Loading 'smol' on the CPU (1 of " in said and f"with vLLM {version} for CPU." in said

    def test_labels_come_from_the_adapter_by_either_way(self, service, tmp_path):
        client, _ = service
        assert shortcuts_of(client, "smol")["labels"]["state"] == "on"
        job, quick = finish(client, tmp_path, capital_rows())
        # A penalty, even of zero, sends a row through vLLM's own grammar.
        _, usual = finish(client, tmp_path, capital_rows(presence_penalty=0))
        assert list(map(text_of, quick)) == list(map(text_of, usual)) != list(CAPITALS.values())
        assert "+sha256:" in job.raw["model_revision"]

    def test_a_plain_chat_comes_from_the_adapter_by_either_way(self, service, tmp_path):
        row = chat("a", "What is the capital of France?", max_tokens=2, temperature=0)
        usual = {"custom_id": "b", "body": row["body"] | {"skip_special_tokens": True}}
        quick, usual = map(text_of, finish(service[0], tmp_path, [row, row | usual])[1])
        assert quick == usual != "The capital"

    def test_an_alias_that_names_an_adapter_is_refused(self, service, tmp_path):
        client, _ = service
        job, _ = finish(client, tmp_path, [request("a", model="other")])
        assert (job.status, client.models()) == ("failed", ["smol"])
        assert "a LoRA adapter that 'smol' loads and does not apply" in job.errors[0].message

    def test_tools_are_refused_by_the_name_of_our_setting(self, service, tmp_path):
        weather = {"name": "weather", "parameters": {"type": "object", "properties": {}}}
        asked = {"model": "smol", "input": "Weather?", "tools": [{"type": "function", **weather}]}
        for row in (
            chat("a", tools=[{"type": "function", "function": weather}], tool_choice="required"),
            {"custom_id": "a", "method": "POST", "url": "/v1/responses", "body": asked},
        ):
            job, (line,) = finish(service[0], tmp_path, [row])
            message = error_of(line)["message"]
            assert "models.smol.vllm needs enable_auto_tool_choice = true and a tool_call_parser" in message
            assert job.raw["usage"]["total_tokens"] == 0
