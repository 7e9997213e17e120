import csv
import json
import os
import pty
import subprocess
import termios

from tests.api.routes.test_reviews import ROWS, run
from tests.support.batches import jsonl
from tests.support.cluster import HEADRACE, outside_env, until


def test_rows_are_judged_by_key_and_serve_the_next_run(cluster, tmp_path):
    job = run(cluster, table=jsonl(ROWS[:6]))
    review = cluster.client.review(job)
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*HEADRACE, "review", job.id], env=outside_env() | cluster.env, **terminal) as process:

        def type_in(keys, *, after, as_line=False):
            """A terminal drops what is typed before it is ready for a key."""
            assert any(after in line for line in process.stderr)
            until(lambda: bool(termios.tcgetattr(ours)[3] & termios.ICANON) == as_line)
            os.write(ours, keys.encode())

        try:
            for key in "ynu3sa":
                type_in(key, after="q quit")
            type_in("cash\n", after="Type the right answer", as_line=True)
            type_in("n", after="not one of the choices")
            type_in("q", after="q quit")
            assert "(1 of 3 rows)" in process.stdout.read() and process.wait() == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    first, *others = review.rows()
    assert first["verdict"] == {"correct": True, "answer": first["output"]}
    assert [row["verdict"] and row["verdict"]["answer"] for row in others] == ["other", None, None, None, None]

    def headrace(*arguments):
        done = cluster.command(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "Rows skipped: 1." in headrace("review", job.id, "-o", "judged.csv")
    assert len(list(csv.DictReader((tmp_path / "judged.csv").open()))) == 3
    (tmp_path / "t.jsonl").write_text(jsonl(ROWS[:6]))
    asked = ("t.jsonl", "-m", "fake", "--prompt", "{{ n }} SAY {{ a }}", "--choices", "card,refund,other")
    scored = json.loads(headrace("run", *asked, "--gold", review.id, "--gold-only", "-o", "o.csv", "--json"))
    assert (scored["score"]["rows"], scored["score"]["correct"]) == (2, 1)
    seen = json.loads(headrace("run", *asked, "--examples", review.id, "--preview", "--json"))
    assert [turn["role"] for turn in seen["prompts"][0]["messages"]].count("user") == 3
