"""Making batches, and checking that one came out whole."""

import gzip
import json
from dataclasses import dataclass

from headrace.client import Client
from tests.support.cluster import Cluster, until
from tests.support.fake_engine import answer_to

CHAT = "/v1/chat/completions"


def request(custom_id, prompt="Name a colour.", *, model="fake", url=CHAT, **body):
    body = {"model": model, "messages": [{"role": "user", "content": prompt}], **body}
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def expanding(content):
    """200 kB, and minutes of work."""
    return gzip.compress(content) + gzip.compress(b"\n" * 2**20) * 200


def numbered(count, word="row"):
    return [f"{word} {n}" for n in range(count)]


def lines_of(cluster, file_id):
    return [json.loads(line) for line in cluster.openai.files.content(file_id).text.splitlines()] if file_id else []


def text_of(line):
    return line["response"]["body"]["choices"][0]["message"]["content"]


def cause_of(line):
    return (line["error"] or line["response"]["body"]["error"])["code"]


def finish(cluster, content, endpoint=CHAT, **fields):
    """Run a batch file, and return the batch with its output and error lines."""
    return outcome(cluster, cluster.client.create_batch(cluster.upload(content), endpoint, **fields).id)


def outcome(cluster, job_id, seconds=120, meanwhile=lambda: None):
    until(lambda: meanwhile() or cluster.client.job(job_id).ended, seconds, f"{job_id} to end")
    batch = cluster.openai.batches.retrieve(job_id)
    return batch, lines_of(cluster, batch.output_file_id), lines_of(cluster, batch.error_file_id)


@dataclass
class Submitted:
    """A batch of prompts for the fake engine. A row's id is its number."""

    cluster: Cluster
    prompts: list
    id: str

    @classmethod
    def of(cls, cluster, prompts, model="fake", owner=None, pack=bytes, **fields):
        content = jsonl(request(str(n), prompt, model=model) for n, prompt in enumerate(prompts))
        client = Client(cluster.url, cluster.key_for(owner), patience=60) if owner else cluster.client
        file_id = cluster.upload(pack(content.encode()), client=client)
        return cls(cluster, prompts, client.create_batch(file_id, **fields).id)

    @property
    def job(self):
        return self.cluster.client.job(self.id)

    def reach(self, completed):
        until(lambda: self.job.request_counts.completed >= completed, what=f"{completed} rows")

    def check(self, status="completed", seconds=120, meanwhile=lambda: None):
        """Every id is there once, in order, with its own answer, and the counts equal the lines.

        Returns the cause of each failure, by prompt.
        """
        batch, output, errors = outcome(self.cluster, self.id, seconds, meanwhile)
        assert batch.status == status, batch.errors
        answered, failed = ([int(line["custom_id"]) for line in lines] for lines in (output, errors))
        assert answered == sorted(answered) and failed == sorted(failed)
        assert sorted(answered + failed) == list(range(len(self.prompts)))
        assert [text_of(line) for line in output] == [answer_to(self.prompts[n]) for n in answered]
        counts = batch.request_counts
        assert (counts.total, counts.completed, counts.failed) == (len(self.prompts), len(output), len(errors))
        assert batch.usage.output_tokens == 3 * len(output)
        accounted = "SELECT sum(rows), sum(output_tokens) FROM usage WHERE job_id = :id"
        ran = len(self.prompts) - self.job.rows_not_run
        assert tuple(self.cluster.db.one(accounted, id=self.id)) == (ran, 3 * len(output))
        return {self.prompts[int(line["custom_id"])]: cause_of(line) for line in errors}
