"""The names are those that release c24d957 gives. A change to one would strand every half-done run of its kind."""

import shlex
import signal
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from headrace.cli import run
from headrace.cli.job_request import JobRequest
from headrace.cli.main import app
from tests.support.batches import jsonl, request

SERVICE = "http://service"
TABLE = "s3://lake/in.csv -m smol"
SAMPLING = "--param seed=1 -n 2 --temperature 1 --max-tokens 4 --param top_p=0.5 --system Hi --priority 3"
LIMITS = "--completion-window 1h --max-total-tokens 99"
EVERY_TASK = "--read sheet=1 --read header=false --limit 5 --output-column out --name first --reuse job_1"
LABELS = "--prompt '{{ a }} {{ b }}' --scores --confidence --choices x,y --overlap 1 --chunk a=9 --truncate b=7"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{TABLE} --prompt '{{{{ a }}}}' --max-tokens 4", "b9a845fe49c0dc32a412f63a"),
        (f"{TABLE} {EVERY_TASK} {LIMITS} {LABELS} --image p --image q {SAMPLING}", "23e5a8a26249195933babf5d"),
        (f"{TABLE} {EVERY_TASK} {LIMITS} {LABELS} -o s3://lake/out/", "a913b2e02d4bf502736245c5"),
        (
            f"""{TABLE} --schema '{{"type": "object", "required": []}}' --messages m --param max_tokens=3 -n 2""",
            "4c04e096eb1497384fe013f9",
        ),
        (f"{TABLE} --truncate-tokens a=3 --prompt '{{{{ a }}}}' --embed", "2a84ec7ce0533fe1a50a0bbb"),
        (f"{TABLE} --prompt '{{{{ a }}}}' --classify --confidence", "5f86be156f893213b3013d97"),
        (f"{TABLE} --query '{{{{ q }}}}' --prompt '{{{{ a }}}}'", "6a204a18cd6d006cd7c660ab"),
        (f"{TABLE} --temperature 0.5 --max-tokens 9 --audio a", "774cb04d2b48966210f7bb72"),
        ("batch.jsonl", "a9f52955b5d05852291db82b"),
        (
            "batch.jsonl --name first --completion-window 1h --skip-invalid-lines --priority 2",
            "6830fe62e6455f97cb784897",
        ),
        ("parts --prompt '{{ a }}'", "e05274bf842c86e3865d5853"),
    ],
)
def test_a_run_that_a_release_left_is_found_again(tmp_path, monkeypatch, command, name):
    def print_name(request, output, *_):
        print(run.folder_name(request, output and Path("/data/out.csv"), SERVICE), end="")
        raise typer.Exit

    (tmp_path / "batch.jsonl").write_text(jsonl([request("a")]))
    (tmp_path / "parts").mkdir()
    for part in ("1.csv", "0.csv", ".hidden"):
        (tmp_path / "parts" / part).write_text("a\n1\n")
    monkeypatch.setattr(run, "file_version", lambda path: (path.name, 1, 2))
    monkeypatch.setattr(run, "run", print_name)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    unused = {"HEADRACE_URL": "http://127.0.0.1:1", "HEADRACE_API_KEY": "key"}
    arguments = ["run", "-o", "out.csv", *shlex.split(command)]
    assert CliRunner().invoke(app, arguments, env=unused, catch_exceptions=False).stdout == name


def test_the_order_of_the_fields_does_not_matter():
    table = {"output": {"format": "csv"}, "params": {"max_tokens": 4}, "prompt": "{{ a }}"}
    request = JobRequest.of("s3://lake/in.csv", "smol", table, priority=0, skip_invalid=False)
    assert run.folder_name(request, Path("/data/out.csv"), SERVICE) == "b9a845fe49c0dc32a412f63a"


def test_other_examples_or_no_instruction_make_another_run(tmp_path):
    def name(content, **more):
        (tmp_path / "shots.csv").write_text(content)
        table = {"prompt": "{{ a }}", "examples": {"input": str(tmp_path / "shots.csv"), "answer": "b"}, **more}
        request = JobRequest.of("s3://lake/in.csv", "smol", table, priority=0, skip_invalid=False)
        return run.folder_name(request, None, SERVICE)

    first = name("a,b\n1,x\n")
    assert name("a,b\n1,x\n") == first
    assert len({first, name("a,b\n1,y\n"), name("a,b\n1,x\n", instruct=False)}) == 3
