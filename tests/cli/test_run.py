"""How `run` words what the client raises for a private service."""

import json
import signal

import pytest

from headrace import client
from headrace.base.errors import Misconfigured
from headrace.cli import run
from headrace.cli.job_request import JobRequest
from headrace.client.private import ServiceFailing


@pytest.mark.parametrize(
    ("raised", "words"),
    [
        (ServiceFailing("api keeps ending."), "^api keeps ending.$"),
        (
            client.Misconfigured("Call cancel.", code="other_revision"),
            "since this job began. To start again, delete .*/runs/",
        ),
    ],
)
def test_a_fault_has_advice_for_a_command_and_the_exit_code_1(tmp_path, monkeypatch, raised, words):
    def fail(*_, **__):
        raise raised

    monkeypatch.setattr(run, "_connect_privately", fail)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    request = JobRequest.of("s3://lake/in.csv", "smol", {"prompt": "{{ a }}"}, priority=0, skip_invalid=False)
    with pytest.raises(Misconfigured, match=words):
        run.run(request, tmp_path / "out.csv", "csv", {})


def test_a_private_service_has_the_proxy_too_and_vllms_options_are_the_models(monkeypatch, tmp_path):
    def connect(settings, _, *, in_turns):
        raise Misconfigured(repr(([(name, model.vllm) for name, model in settings.models.items()], in_turns)))

    monkeypatch.setattr(run, "_connect_privately", connect)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("HEADRACE_MODELS", json.dumps({"small": {"vllm": {"seed": 1}}, "other": {}}))
    fields = {"prompt": "{{ a }}", "choices": ["a", "b"], "agreement": {"target": 0.9, "proxy": "small"}}
    request = JobRequest.of("s3://lake/in.csv", "large", fields, priority=0, skip_invalid=False)
    run.use_vllm_options(request, {"max_model_len": 8192}, is_submitted=False)
    with pytest.raises(Misconfigured) as started:
        run.run(request, tmp_path / "out.csv", "csv", {})
    assert started.value.message == repr(([("small", {"seed": 1}), ("large", {"max_model_len": 8192})], True))
