"""How `run` words what the client raises for a private service."""

import signal

import pytest

from headrace.base.errors import Misconfigured
from headrace.cli import run
from headrace.cli.job_request import JobRequest
from headrace.client.private import ServiceFailing


@pytest.mark.parametrize(
    ("raised", "words"),
    [
        (ServiceFailing("api keeps ending."), "^api keeps ending.$"),
        (Misconfigured("Call cancel.", code="other_revision"), "since this job began. To start again, delete .*/runs/"),
    ],
)
def test_a_fault_has_advice_for_a_command_and_the_exit_code_1(tmp_path, monkeypatch, raised, words):
    def fail(*_):
        raise raised

    monkeypatch.setattr(run, "_connect_privately", fail)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    request = JobRequest.of("s3://lake/in.csv", "smol", {"prompt": "{{ a }}"}, priority=0, skip_invalid=False)
    with pytest.raises(Misconfigured, match=words):
        run.run(request, tmp_path / "out.csv", "csv", {})
