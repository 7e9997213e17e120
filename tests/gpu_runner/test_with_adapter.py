"""A model with an adapter and no tool parser. Every process starts cold, and vLLM spawns its core, as for users."""

import subprocess

import pytest

from headrace.local.install.engine import launcher
from tests.support.batches import request, text_of
from tests.support.cluster import ROOT, outside_env
from tests.support.real import CAPITALS, SMALL, capital_rows, chat, error_of, shortcuts_of
from tests.support.real_up import finish, up


@pytest.fixture(scope="module")
def service(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    python, env = launcher()
    subprocess.run(
        [python, "-P", ROOT / "tests/support/adapter.py", folder / "lora"], env=outside_env() | env, check=True
    )
    adapters = {"enable_lora": True, "lora_modules": [f"{name}={folder / 'lora'}" for name in ("smol", "other")]}
    with up(version, folder, {"aliases": ["other"], "vllm": SMALL | adapters}) as found:
        yield found


def test_up_names_its_device_once(service, version):
    said = service[1].read_text()
    assert said.count("Loading") == said.count("is ready") == 1
    assert "Loading 'smol' on the CPU (1 of " in said and f"with vLLM {version} for CPU." in said


def test_labels_come_from_the_adapter_by_either_way(service, tmp_path):
    client, _ = service
    assert shortcuts_of(client, "smol")["labels"]["state"] == "on"
    job, quick = finish(client, tmp_path, capital_rows())
    # A penalty, even of zero, sends a row through vLLM's own grammar.
    _, usual = finish(client, tmp_path, capital_rows(presence_penalty=0))
    assert list(map(text_of, quick)) == list(map(text_of, usual)) != list(CAPITALS.values())
    assert "+sha256:" in job.raw["model_revision"]


def test_a_plain_chat_comes_from_the_adapter_by_either_way(service, tmp_path):
    row = chat("a", "What is the capital of France?", max_tokens=2, temperature=0)
    usual = {"custom_id": "b", "body": row["body"] | {"skip_special_tokens": True}}
    quick, usual = map(text_of, finish(service[0], tmp_path, [row, row | usual])[1])
    assert quick == usual != "The capital"


def test_logprobs_need_no_compiler_in_a_spawned_core(service, tmp_path):
    _, (line,) = finish(service[0], tmp_path, [chat("a", logprobs=True, top_logprobs=3, max_tokens=1, temperature=0)])
    (token,) = line["response"]["body"]["choices"][0]["logprobs"]["content"]
    assert len(token["top_logprobs"]) == 3


def test_an_alias_that_names_an_adapter_is_refused(service, tmp_path):
    client, _ = service
    job, _ = finish(client, tmp_path, [request("a", model="other")])
    assert (job.status, client.models()) == ("failed", ["smol"])
    assert "a LoRA adapter that 'smol' loads and does not apply" in job.errors[0].message


def test_tools_are_refused_by_the_name_of_our_setting(service, tmp_path):
    weather = {"name": "weather", "parameters": {"type": "object", "properties": {}}}
    asked = {"model": "smol", "input": "Weather?", "tools": [{"type": "function", **weather}]}
    for row in (
        chat("a", tools=[{"type": "function", "function": weather}], tool_choice="required"),
        {"custom_id": "a", "method": "POST", "url": "/v1/responses", "body": asked},
    ):
        job, (line,) = finish(service[0], tmp_path, [row])
        message = error_of(line)["message"]
        assert "name a tool_call_parser that suits it in models.smol.vllm" in message
        assert job.raw["usage"]["total_tokens"] == 0
