"""`--vllm`, `vllm=` and the `vllm` table: how they are read, checked against the installed vLLM, and passed on."""

import json
import os
import signal
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from headrace import client
from headrace.base.errors import BadRequest, Misconfigured
from headrace.base.settings import Settings
from headrace.cli import run
from headrace.cli.main import app
from headrace.cli.options import vllm_options
from headrace.cli.roles import with_vllm
from headrace.client import Client
from headrace.local.install.builds import CPU_VERSION, PINNED
from headrace.local.install.vllm_options import options_in, refuse_unknown
from headrace.workers.engines.tuning import serve_arguments
from tests.support import echo_engine
from tests.support.gpu_vllm import folder_of

RUN = ["run", "in.csv", "-m", "echo", "--prompt", "{{ text }}", "-o", "out.csv"]
ECHO = {"engine": echo_engine.NAME, "vllm": {"max-model-len": 1, "seed": 7}}


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Runs a command in this process, so it must end before it starts anything."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / "in.csv").write_text("text\nfirst\n")

    def invoke(*arguments, model=None, url=None):
        env = {"HEADRACE_MODELS": json.dumps({"echo": model or {}}), "HEADRACE_URL": url}
        return CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)

    return invoke


def test_a_value_is_json_or_else_text():
    given = ["a=8", "b=False", "c=fp8", 'd={"x": [1]}', "e=k=v", "chat_template={{ m }}", "a=9"]
    read = {"a": 9, "b": False, "c": "fp8", "d": {"x": [1]}, "e": "k=v", "chat_template": "{{ m }}"}
    assert vllm_options(given) == read
    for bad, words in (("enforce_eager", "is not KEY=VALUE"), ("hf_overrides={x: 1}", "hf_overrides is not JSON")):
        with pytest.raises(typer.BadParameter, match=words):
            vllm_options([bad])


def test_options_win_over_the_file_however_either_is_spelled():
    models = {"a": ECHO, "far": {"engine": "openai", "base_url": "x"}, "tuned": {"base": "a", "adapter": "x"}}
    changed = with_vllm(Settings(models=models), {"max_model-len": 2, "hf-overrides.tie_word_embeddings": False})
    options = {"max_model_len": 2, "seed": 7, "hf_overrides.tie_word_embeddings": False}
    assert [model.vllm for model in changed.models.values()] == [options, {}, {}]
    assert serve_arguments("a", options, [])[-2:] == ["--hf-overrides.tie_word_embeddings", "false"]
    with pytest.raises(Misconfigured, match="loads on this machine, and there is none"):
        with_vllm(Settings(models={"far": models["far"]}), {"seed": 1})


@pytest.mark.parametrize("command", [RUN, ["up"], ["worker"], ["doctor"], ["doctor", "--load", "echo"]])
def test_an_unknown_option_is_refused_before_anything_starts(invoke, command):
    with pytest.raises(Misconfigured, match=r"^--vllm: vLLM has no option 'max_model_length'. Did you mean max_model_"):
        invoke(*command, "--vllm", "max-model-length=8")


def test_so_is_one_in_the_file_or_in_python(invoke):
    with pytest.raises(Misconfigured, match=r"^models\.echo\.vllm: .* 'quantisation'\. Did you mean quantization\?"):
        invoke("up", model={"vllm": {"quantisation": "fp8"}})
    with pytest.raises(
        client.Misconfigured, match=r"did not start\. vllm: vLLM has no option 'zzz'\. `vllm serve --help"
    ):
        Client.local("org/model", vllm={"download_dir": Path("weights"), "zzz": 1})
    with pytest.raises(client.BadRequest, match="must be a dict of JSON values"):
        Client.local("org/model", vllm={"seed": {1}})


def test_the_installed_version_decides_which_options_exist(tmp_path):
    old, new = (options_in(folder_of(version) / "vllm") for version in (CPU_VERSION, PINNED))
    refuse_unknown(["enable_extensible_kv_cache", "no_enforce_eager", "disable_lora", "tool_call_parser"], new, "here")
    with pytest.raises(Misconfigured, match="has no option"):
        refuse_unknown(["enable_extensible_kv_cache"], old, "here")
    assert options_in(tmp_path) is None


def test_a_running_service_takes_no_options(invoke):
    for command, url in ((RUN, "http://127.0.0.1:1"), (["submit", *RUN[1:6]], None)):
        with pytest.raises(BadRequest, match="cannot change the engines of a running service"):
            invoke(*command, "--vllm", "seed=1", url=url)


def test_a_run_resumes_under_other_tuning_but_not_on_other_weights(invoke, monkeypatch):
    def print_folder(_, folder, **_options):
        print(folder.name, os.environ["HEADRACE_MODELS"].count("max_model_len"))
        raise typer.Exit

    monkeypatch.setattr(run, "_connect_privately", print_folder)
    flags = ([], ["--vllm", "max-model-len=8"], ["--vllm", "quantization=fp8"])
    plain, tuned, quantised = (invoke(*RUN, *each).stdout.split() for each in flags)
    assert (plain[1], tuned[1]) == ("0", "1")
    assert plain[0] == tuned[0] != quantised[0]


def test_a_worker_takes_options_and_says_what_it_runs_with(cluster):
    worker = cluster.start("worker", "--vllm", "max_model_len=2", models={"echo": ECHO})
    try:
        cluster.ready(worker)
        (listed,) = (each for each in cluster.client.request("GET", "/workers")["data"] if each["model"] == "echo")
        assert listed["models"]["echo"]["profile"] == {"max_model_len": "2", "seed": "7"}
        assert "ok    seed of echo: 7\n" in cluster.command("doctor", HEADRACE_MODELS=json.dumps({"echo": ECHO})).stdout
    finally:
        cluster.stop_roles([worker])
        cluster.db.all("DELETE FROM workers WHERE model = 'echo'")
