import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import openpyxl
import pyarrow.parquet as pq
import pytest

from headrace.client import Client, routes
from headrace.client.sampling import drawn_rows
from headrace.local.stack.process import free_port
from tests.support.batches import Submitted, jsonl, numbered, request
from tests.support.cluster import HEADRACE, kill, outside_env, until
from tests.support.fake_engine import answer_to
from tests.support.forks import ForkedProcess

ASK = ("run", "t.csv", "--prompt", "{{ text }}", "-o", "o.csv")


@pytest.fixture
def headrace(cluster, tmp_path):
    (tmp_path / "t.csv").write_text("id,text\n1,first\n2,LONG second\n")
    (tmp_path / "b.jsonl").write_text(jsonl([request("a"), request("b", "REFUSE")]))
    (tmp_path / "indented.json").write_text(json.dumps(request("a"), indent=2))
    return lambda *arguments, **env: cluster.command(*arguments, cwd=tmp_path, **env)


def test_run_a_table_and_a_batch(headrace, tmp_path):
    done = headrace("run", "t.csv", "-m", "fake", "--prompt", "{{ text }}", "--max-tokens", "99", "-o", "out.parquet")
    assert done.returncode == 0, done.stderr
    assert pq.read_table(tmp_path / "out.parquet")["output"].to_pylist() == [
        answer_to("first"),
        answer_to("LONG second"),
    ]
    partly = headrace("run", "b.jsonl", "-o", "out.jsonl", "--json")
    assert (partly.returncode, json.loads(partly.stdout)["request_counts"]["failed"]) == (3, 1)
    assert "\x1b" not in partly.stderr
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2


def test_examples_are_previewed_run_and_discarded(cluster, headrace, tmp_path):
    (tmp_path / "t.csv").write_text("text\nSAY card\nSAY refund\n")
    (tmp_path / "shots").mkdir()
    (tmp_path / "shots/0.csv").write_text("text,label\nLost it,card\nMoney back,refund\nMoney back,refund\n")
    asked = (*ASK, "--choices", "card,refund", "--examples", "shots", "--examples-answer", "label")
    asked += ("--examples-limit", "2")
    files = list(cluster.client.files())
    for shown in (headrace(*asked, "--preview", HEADRACE_URL=""), headrace(*asked, "--preview", "-m", "fake")):
        assert [shown.stdout.count(words) for words in ("Lost it", "Money back", "one of these labels")] == [1, 1, 1]
        assert "Row 1\n  user: SAY card\n\nRow 2\n  user: SAY refund\n\nEvery answer opens with" in shown.stdout
    job = json.loads(headrace(*asked, "-m", "fake", "--no-instruct", "--json").stdout)
    assert (job["status"], job["settings"]["instruct"]) == ("completed", False)
    assert sorted(row["answer"] for row in job["settings"]["examples"]["rows"]) == ["card", "refund"]
    assert list(cluster.client.files()) == files
    assert json.loads(headrace("retry", job["id"], "--instruct", "--json").stdout)["settings"]["instruct"] is True
    of_job = headrace(*ASK, "-m", "fake", "--examples", job["id"], "--examples-answer", "output", "--preview")
    assert "starts with:\n  user: SAY card\n  assistant: card\n" in of_job.stdout


def test_run_a_sample(headrace, tmp_path):
    (tmp_path / "many.csv").write_text("n\n" + "\n".join(map(str, range(50))))
    sample = ("--sample", "4", "--seed", "2")
    done = headrace("run", "many.csv", "-m", "fake", "--prompt", "{{ n }}", *sample, "-o", "out.parquet")
    assert ("completed: 4/4 rows" in done.stdout, "sampled from 50" in done.stdout) == (True, True), done.stderr
    assert pq.read_table(tmp_path / "out.parquet")["n"].to_pylist() == list(map(str, drawn_rows(50, 4, 2)))


def test_flagged_rows_exit_as_failed_ones_do(headrace):
    done = headrace("run", "t.csv", "-m", "fake", "--prompt", "{{ id }}", "--choices", "card,refund", "-o", "out.csv")
    assert (done.returncode, "completed: 2/2 rows, 2 flagged" in done.stdout) == (3, True), done.stdout


def test_see_what_is_stored_delete_it_and_see_what_was_used(cluster, headrace):
    def as_hoarder(*arguments):
        return headrace(*arguments, HEADRACE_API_KEY=key).stdout

    key = cluster.key_for("hoarder")
    job = json.loads(as_hoarder("run", "t.csv", "-m", "fake", "--prompt", "{{ text }}", "-o", "out.csv", "--json"))
    file_id = cluster.upload(bytes(2000), client=Client(cluster.url, key))
    # The command's own upload is gone, since the job has a copy.
    assert [line.split()[0] for line in as_hoarder("files").splitlines()] == ["ID", file_id]
    (own,) = json.loads(as_hoarder("storage", "--json"))
    assert (own["files"], own["jobs"], own["bytes"]) == (1, 1, 2000 + job["stored_bytes"]) and job["stored_bytes"] > 0
    assert own in cluster.client.storage() and cluster.metrics()["stored_bytes"] >= own["bytes"]
    as_hoarder("delete", file_id)
    cluster.client.delete(job["id"])
    assert " ".join(as_hoarder("storage").splitlines()[1].split()) == "hoarder 0 (0 bytes) 0 (0 bytes) 0 bytes 11.0 TB"
    (used,) = json.loads(as_hoarder("usage", "--since", "2020-01-01", "--json"))
    assert (used["jobs"], used["rows"], used["input_tokens"]) == (1, 2, job["usage"]["input_tokens"])
    cells = list(map(str, used.values()))
    assert (
        as_hoarder("usage").splitlines()[1].split() == as_hoarder("usage", "--csv").splitlines()[1].split(",") == cells
    )
    assert as_hoarder("usage", "--until", "2020-01-01", "--json") == "[]\n"


def test_run_a_local_folder_into_a_workbook(headrace, tmp_path):
    for name, content in {"lang=en/0.csv": "text\nfirst\n", "lang=fr/0.csv": "text\nsecond\n", ".env": "x"}.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(content)
    command = ("run", "in", "-m", "fake", "--prompt", "{{ lang }} {{ text }}", "-o")
    done = headrace(*command, "out.xlsx")
    assert (done.returncode, "skipped files ['.env']" in done.stdout) == (0, True), done.stderr
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert [row[:3] for row in rows[1:]] == [
        ("first", "en", answer_to("en first")),
        ("second", "fr", answer_to("fr second")),
    ]
    assert "inside the input folder" in headrace(*command, "in/out.csv").stderr


def test_run_saves_answers_that_a_workbook_cannot_hold(headrace, tmp_path):
    (tmp_path / "t.csv").write_text(f"text\n{'a' * 20_000}\n")
    done = headrace("run", "t.csv", "-m", "fake", "--prompt", "SAY {{ text }}{{ text }}", "-o", "out.xlsx")
    assert (done.returncode, "saved in out.xlsx.parquet" in done.stderr) == (1, True)
    assert pq.read_table(tmp_path / "out.xlsx.parquet")["output"].to_pylist() == ["a" * 40_000]


def test_a_dataset_is_previewed_with_no_service(cluster):
    sha = cluster.hub.commit("anyones/data", {"train.csv": b"text\nlearn\n", "test.csv": b"text\ncheck\n"})
    asked = ("hf://datasets/anyones/data", "--prompt", "{{ text }}", "--read", "split=test", "--preview")
    shown = cluster.command("run", *asked, HEADRACE_URL="").stdout
    assert sha in shown and "user: check" in shown and "learn" not in shown


def test_submit_watch_list_download_retry_and_delete(headrace):
    job = headrace("submit", "t.csv", "-m", "fake", "--prompt", "{{ text }}").stdout.strip()
    assert "completed: 2/2 rows" in headrace("status", job, "--watch").stdout
    assert headrace("jobs", "--limit", "1").stdout.splitlines()[1].startswith(job)
    retry = json.loads(headrace("retry", job, "--max-tokens", "99", "--watch", "--json").stdout)["id"]
    assert [json.loads(line)["finish_reason"] for line in headrace("results", retry).stdout.splitlines()] == [
        "stop"
    ] * 2
    assert headrace("delete", job).returncode == 0
    assert "No such job" in headrace("status", job).stderr


def test_name_find_count_filter_and_preview_a_retry(cluster, headrace, tmp_path):
    (tmp_path / "t.csv").write_text("text\nSURE 0.9 SAY card\nSURE 0.6 SAY refund\nLONG SAY refund\n")
    labels = ("--prompt", "{{ text }}", "--choices", "card,refund", "--confidence", "--max-tokens", "1")
    job_id = headrace("submit", "t.csv", "-m", "fake", *labels, "--name", "Week 7 labels").stdout.strip()
    batch_id = headrace("submit", "b.jsonl", "--name", "week 7 batch").stdout.strip()
    cluster.client.wait(job_id)
    assert [job["id"] for job in json.loads(headrace("jobs", "--name", "WEEK 7", "--json").stdout)] == [
        batch_id,
        job_id,
    ]
    counted = [line.split() for line in headrace("summary", job_id).stdout.splitlines()]
    assert all(line in counted for line in (["1", "cut_off"], ["1", "refund"], ["1", "0.9", "to", "1.0"]))
    assert json.loads(headrace("results", job_id, "--confidence-below", "0.7").stdout)["row"] == 2
    previewed = headrace("retry", job_id, "--preview", "--min-confidence", "0.7", "--max-tokens", "60")
    assert previewed.stdout.startswith("2 of 3 rows would run.")
    assert cluster.client.job(job_id).raw["retries"] == []


def test_partial_results_and_cancel(cluster, headrace):
    batch = Submitted.of(cluster, [*numbered(5), "WAIT"])
    batch.reach(5)
    assert "--partial" in headrace("results", batch.id).stderr
    assert len(headrace("results", batch.id, "--partial").stdout.splitlines()) == 5
    assert headrace("cancel", batch.id).returncode == 0
    assert headrace("status", batch.id, "--watch").returncode == 4


def test_a_terminal_gets_a_progress_bar(cluster):
    batch = Submitted.of(cluster, [*numbered(5), "WAIT"])
    batch.reach(5)
    ours, theirs = pty.openpty()
    env = outside_env() | cluster.env | {"TERM": "xterm", "COLUMNS": "120", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen([*HEADRACE, "status", batch.id, "--watch"], stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
                if b"ETA" in shown:
                    cluster.gate.touch()
    assert process.returncode == 0
    assert "running  83%|█".encode() in shown and b"5/6 rows" in shown and b"rows/s" in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "gone.csv", "-o", "o.csv"], "is not a file"),
        (["run", "t.csv", "-o", "o.csv"], "give --prompt"),
        (["run", "indented.json", "-o", "o.csv"], "must be on one line"),
        (["run", "t.csv", "--prompt", "{{ txt }}", "-o", "o.csv"], "Its columns are: 'id', 'text'"),
        (["run", "t.csv", "--prompt", "{{ text }}", "-o", "t.csv"], "replace the input"),
        (["run", "t.csv", "--prompt", "{{ text }}", "-o", "no/o.csv"], "Cannot write"),
        (["run", "t.csv", "--prompt", "{{ text }}", "-o", "o.csv"], "Choose a model"),
        (["submit", "t.csv", "--prompt", "{{ text }}", "--schema", "gone.json"], "gone.json: No such file"),
        ([*ASK, "--examples", "gone.csv", "--examples-answer", "id"], "--examples gone.csv is not a file"),
        ([*ASK, "--examples", "t.csv", "--examples-answer", "label"], "In the examples: "),
        (["api", "--config", "t.csv"], "Cannot read t.csv"),
    ],
)
def test_a_mistake_is_one_line(headrace, arguments, words):
    done = headrace(*arguments)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert words in done.stderr


def test_an_unreachable_service_has_its_own_exit_code(headrace):
    done = headrace("jobs", HEADRACE_URL=f"http://127.0.0.1:{free_port()}")
    assert (done.returncode, "Is the service running?" in done.stderr) == (5, True)


def test_users_text_cannot_drive_the_terminal(headrace, tmp_path):
    (tmp_path / "t.csv").write_text("text\n\x1b]0;owned\x07\n")
    shown = headrace("run", "t.csv", "--prompt", "{{ text }}", "--preview").stdout
    assert "user: \\x1b]0;owned\\x07" in shown


def test_text_that_the_terminal_cannot_show_is_escaped(cluster, tmp_path):
    (tmp_path / "t.csv").write_text("text\nZoë\n", encoding="utf-8")
    done = cluster.command("run", tmp_path / "t.csv", "--prompt", "{{ text }}", "--preview", PYTHONIOENCODING="ascii")
    assert done.returncode == 0, done.stderr
    assert "user: Zo\\xeb" in done.stdout


def test_doctor_says_what_is_wrong_and_how_to_mend_it(headrace):
    done = headrace("doctor", "--json", HEADRACE_REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    findings = {finding["check"]: finding for finding in json.loads(done.stdout)}
    assert done.returncode == 1
    assert [name for name, finding in findings.items() if not finding["ok"]] == ["redis", "model idle", "model hosted"]
    assert {"database", "s3", "api", "model fake"} < findings.keys()
    assert "HEADRACE_REDIS_URL" in findings["redis"]["remedy"]


def test_a_large_upload_goes_in_parts_and_survives_an_api_restart(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "_PART_BYTES", 1000)
    (tmp_path / "big").write_bytes(content := os.urandom(3500))
    sent = []

    def restart_once(size):
        sent.append(size)
        if len(sent) == 2:
            kill(cluster.api_process)
            cluster.api_process.start()

    file_id = cluster.client.upload(tmp_path / "big", restart_once)
    until(cluster.health)
    assert (sent, cluster.openai.files.content(file_id).content) == ([1000, 1000, 1000, 500], content)


def test_help_imports_nothing_heavy():
    code = "import sys, headrace.cli.main; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert not loaded & {"boto3", "celery", "fastapi", "httpx", "pyarrow", "pydantic", "sqlalchemy"}


def test_label_cut_reuse_chain_and_cascade(cluster, headrace, tmp_path):
    (tmp_path / "t.csv").write_text("text\nSURE 0.9 SAY card\nSURE 0.6 SAY refund\n")
    label = ("-m", "fake", "--prompt", "{{ text }}", "--choices", "card,refund", "--scores")
    label += ("--truncate-tokens", "text=9", "--output-column", "topic", "--completion-window", "1h")
    first = json.loads(headrace("submit", "t.csv", *label, "--watch", "--json").stdout)["id"]
    shown = headrace("run", "t.csv", *label, "--no-instruct", "--preview").stdout
    assert "2 rows, about 12 prompt tokens" in shown and "Time: about" in shown
    assert "answered them: 2." in headrace("run", "t.csv", *label, "--reuse", first, "-o", "again.csv").stdout
    (tmp_path / "long.csv").write_text(f"text\n{'word ' * 99}\n")
    fitted = ("-m", "fake", "--prompt", "{{ text }}", "--max-tokens", "8", "--truncate", "text", "--preview")
    assert "1 rows, about 42 prompt tokens" in headrace("run", "long.csv", *fitted).stdout
    cascade = headrace("retry", first, "--min-confidence", "0.7").stdout.strip()
    pieces = ("--chunk", "text=3", "--overlap", "1")
    done = headrace("run", cascade, "-m", "fake", "--prompt", "{{ text }}", *pieces, "-o", "out.parquet")
    assert done.returncode == 0, done.stderr
    found = pq.read_table(tmp_path / "out.parquet").select(["topic", "confidence", "chunk"]).to_pylist()
    assert [tuple(row.values()) for row in found] == [
        ("card", 0.9, 1),
        ("card", 0.9, 2),
        ("refund", 0.6, 1),
        ("refund", 0.6, 2),
    ]
    assert cluster.engine_runs().count(answer_to("SURE 0.6 SAY refund")) == 2


def test_run_goes_on_from_where_its_budget_stopped_it(cluster, headrace, tmp_path):
    (tmp_path / "t.csv").write_text("text\na\nb\nc\n")
    command = ("run", "t.csv", "-m", "fake", "--prompt", "{{ text }}", "-o", "out.csv")
    for rows_left in (2, 1):
        stopped = headrace(*command, "--max-total-tokens", "1")
        assert (stopped.returncode, (tmp_path / "out.csv").read_text().count("budget_exceeded")) == (4, rows_left)
    assert (headrace(*command).returncode, len(cluster.engine_runs())) == (0, 3)


def test_an_interrupted_run_resumes_its_job(cluster, headrace, tmp_path):
    (tmp_path / "t.csv").write_text("text\ngo\nWAIT\n")
    command = ["run", str(tmp_path / "t.csv"), "-m", "fake", "--prompt", "{{ text }}", "-o", str(tmp_path / "out.csv")]
    first = ForkedProcess("run", [*HEADRACE, *command], tmp_path / "log", cluster.env)
    first.start()
    first.wait_until(lambda: "running" in first.log.read_text())
    first.stop()
    assert first.child.returncode == 130 and "resume: the job goes on meanwhile." in first.last_words()
    cluster.gate.touch()
    again = headrace(*command)
    assert (again.returncode, "Resuming job_" in again.stderr, len(cluster.engine_runs())) == (0, True, 2)


def test_a_run_that_a_release_left_at_its_budget_goes_on(cluster, headrace, tmp_path):
    (tmp_path / "t.csv").write_text("text\na\nb\nc\n")
    command = ("run", "t.csv", "-m", "fake", "--prompt", "{{ text }}", "-o", "out.csv", "--max-total-tokens", "1")
    job_id = json.loads(headrace(*command, "--json", HEADRACE_HOME=str(tmp_path)).stdout)["id"]
    (folder,) = tmp_path.glob("runs/*")
    (folder / "job").write_text(job_id)
    (folder / "stopped").touch()
    again = headrace(*command, HEADRACE_HOME=str(tmp_path))
    assert f"Resuming {job_id}." in again.stderr and (tmp_path / "out.csv").read_text().count("budget_exceeded") == 1
    assert headrace(*command[:-2], HEADRACE_HOME=str(tmp_path)).returncode == 0
    assert len(cluster.engine_runs()) == 3 and not folder.exists()


def test_a_service_that_refuses_the_key_does_not_stop_a_preview(headrace):
    shown = headrace("run", "t.csv", "--prompt", "{{ text }}", "--preview", HEADRACE_API_KEY="wrong").stdout
    assert "user: first" in shown and "the service was not asked" in shown


def test_a_run_that_wrote_to_s3_is_not_gone_on_with_somewhere_else(cluster, headrace):
    command = ("run", "t.csv", "-m", "fake", "--prompt", "{{ text }}", "-o", "s3://lake/shared/stopped/")
    stopped = headrace(*command, "--max-total-tokens", "1")
    assert (stopped.returncode, "Run the command again" in stopped.stderr) == (4, False)
    assert "is not empty" in headrace(*command).stderr


def test_score_list_the_wrong_rows_and_compare(headrace, tmp_path):
    (tmp_path / "t.csv").write_text("a,b,label\ncard,card,Card\ncard,refund,refund\nrefund,card,\n")
    label = ("t.csv", "-m", "fake", "--choices", "card,refund", "--gold", "label", "--confidence")
    first = headrace("run", *label, "--prompt", "SURE 0.8 SAY {{ a }}", "-o", "o.csv").stdout
    assert "Accuracy: 50.0% (1 of 2 rows), with a 95% interval of 9.5% to 90.5%. Macro-F1: 0.33." in first
    a = first.split()[0]
    summary = [line.split() for line in headrace("summary", a).stdout.splitlines()]
    assert ["1", "refund,", "answered", "as", "card"] in summary and ["1", "50%", "100%", "card"] in summary
    assert ["0.00", "100%", "50.0%", "9.5%", "to", "90.5%"] in summary
    assert json.loads(headrace("results", a, "--wrong").stdout)["row"] == 2
    headrace("results", a, "--gold", "refund", "--label", "card", "-o", "wrong.parquet")
    assert pq.read_table(tmp_path / "wrong.parquet")["b"].to_pylist() == ["refund"]
    b = headrace("run", *label, "--prompt", "SAY {{ b }}", "-o", "o.csv").stdout.split()[0]
    assert "B fixed 1 and broke 0.\nB is ahead, but" in headrace("compare", a, b, "-o", "differ.parquet").stdout
    assert pq.read_table(tmp_path / "differ.parquet")["input_row"].to_pylist() == [2, 3]
    assert headrace("compare", a, b, "--rows").stdout.count("output_a") == 2
    assert headrace("compare", a, b, "--rows", "--change", "fixed").stdout.count("output_a") == 1
    assert json.loads(headrace("compare", a, b, "--json").stdout)["fixed"] == 1
    schema = ("--schema", '{"properties": {"x": {"type": "string"}, "y": {"type": "string"}}}')
    fields = ("--prompt", 'SAY {"x": "{{ a }}", "y": "card"}', "--gold", "x=b", "--gold", "y=label", "-o", "o.csv")
    assert "Accuracy of x: 33.3% (1 of 3 rows)" in headrace("run", "t.csv", "-m", "fake", *schema, *fields).stdout


def test_no_role_imports_scipy_or_scikit_learn_as_it_starts():
    roles = "headrace.api.app, headrace.workers.coordinator.coordinator, headrace.workers.inference.session"
    code = f"import sys, {roles}, headrace.cli.run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "headrace.jobs.quality.statistics" in loaded and not {"scipy", "sklearn"} & set(loaded)
